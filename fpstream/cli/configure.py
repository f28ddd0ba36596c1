"""fpstream init, and fpstream check."""

from importlib.resources import files
from pathlib import Path

import tomli_w

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile
from fpstream.config.parsing import parse_config
from fpstream.model.errors import ConfigError
from fpstream.service.workers.requirements import check_worker
from fpstream.storage.config_file import load_config
from fpstream.storage.secrets import token_of


def init(
    config: ConfigFile = DEFAULT_CONFIG,
    *,
    state_dir: str = "state",
    aps_from: Path | None = None,
    rssi_columns: str | None = None,
) -> None:
    """Write a starter config. It works as it is, with `fpstream simulate`.

    Parameters
    ----------
    state_dir
        The folder for the survey and the maps.
    aps_from
        A survey table. The config then lists its APs, with no poses and no bounds.
    rssi_columns
        A pattern, such as 'WAP*', for that table's RSSI columns, if they are named after their AP alone.
    """
    text = (files("fpstream") / "starter.toml").read_text(encoding="utf-8")
    if aps_from:
        from fpstream.tables.layout import Layout  # noqa: PLC0415
        from fpstream.tables.scans import read_ap_ids  # noqa: PLC0415

        ids = read_ap_ids(aps_from, Layout(rssi_columns=rssi_columns))
        aps = "\n".join("[[ap]]\n" + tomli_w.dumps({"id": ap}) for ap in ids)
        text = text[text.index("[mqtt]") : text.index("[site]")] + aps
        parse_config(text, str(aps_from))
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(text.replace('dir = "state"', tomli_w.dumps({"dir": state_dir}).rstrip()))
    except FileExistsError:
        raise ConfigError(f"{config} exists already. Name another file, or remove it.") from None
    print(f"Wrote {config}. Describe your site in it, then run: fpstream check --config {config}")


def check(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Validate a config, and the secrets, certificates and images that it names."""
    from fpstream.service.mqtt.login import Login  # noqa: PLC0415

    settings = load_config(config)
    Login.of(settings.mqtt)
    check_worker(settings, 0)
    if settings.http.listen:
        token_of(settings)
    for plan in settings.plans:
        if not Path(plan.image).is_file():
            raise ConfigError(f"{config}: plan image {plan.image} is not a file. Correct the path.")
    aps = settings.aps
    posed = sum(ap.heading_deg is not None for ap in aps)
    print(f"{config} is valid: {len(aps)} APs, {posed} of them with a pose; zones: {len(settings.zones)}.")
    for ap in aps:
        if ap.position and not (settings.site.admits(*ap.position[:2], 20) and -10 < ap.position[2] < 50):
            print(f"{ap.id} is far outside the site, at {list(ap.position)}. Positions are in metres.")
    if not any(ap.position for ap in aps):
        print("No AP has a position, so fixes begin once there is a survey.")
