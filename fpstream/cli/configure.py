"""fpstream init, and fpstream check."""

import json
from importlib.resources import files
from pathlib import Path

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile
from fpstream.model.errors import ConfigError
from fpstream.storage.files import load_config, token_of


def init(config: ConfigFile = DEFAULT_CONFIG, *, state_dir: str = "state") -> None:
    """Write a starter config. It works as it is, with `fpstream simulate`.

    Parameters
    ----------
    state_dir
        The folder for the survey and the maps.
    """
    text = (files("fpstream") / "starter.toml").read_text(encoding="utf-8")
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(text.replace('dir = "state"', f"dir = {json.dumps(state_dir, ensure_ascii=False)}"))
    except FileExistsError:
        raise ConfigError(f"{config} exists already. Name another file, or remove it.") from None
    print(f"Wrote {config}. Describe your site in it, then run: fpstream check --config {config}")


def check(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Validate a config, and the secrets, certificates and images that it names."""
    from fpstream.service.mqtt import Login  # noqa: PLC0415

    settings = load_config(config)
    Login.of(settings.mqtt)
    if settings.http.listen:
        token_of(settings)
    for plan in settings.plans:
        if not Path(plan.image).is_file():
            raise ConfigError(f"{config}: plan image {plan.image} is not a file. Correct the path.")
    aps = settings.aps
    posed = sum(ap.heading_deg is not None for ap in aps)
    print(f"{config} is valid: {len(aps)} APs, {posed} of them with a pose, and {len(settings.zones)} zones.")
    if not any(ap.position for ap in aps):
        print("No AP has a position, so fixes begin once there is a survey.")
