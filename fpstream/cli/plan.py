"""fpstream plan."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, figures, say
from fpstream.model.errors import FpstreamError
from fpstream.offline.planning import Assumptions, forecast
from fpstream.storage.config_file import load_config


def plan(
    config: ConfigFile = DEFAULT_CONFIG,
    *,
    floor: int | None = None,
    out: Path | None = None,
    assumed: Annotated[Assumptions, Parameter("*")] = Assumptions(),
) -> None:
    """Draw the accuracy that the configured APs can reach, from the Cramér-Rao bound. Walls are not modelled.

    Parameters
    ----------
    floor
        By default, that of the first AP.
    out
        The image file to write. By default accuracy.png, if matplotlib is installed.
    """
    for name, value in asdict(assumed).items():
        if not 0 < value < 1e6:
            raise FpstreamError(f"--{name.replace('_', '-')} must be a positive number.")
    site = load_config(config).site
    result = forecast(site, site.aps[0].floor if floor is None else floor, assumed)
    loss, addition = result.worst_loss, result.best_addition
    where = f"position = {list(addition.ap.position or ())}"
    if addition.ap.heading_deg is not None:
        where += f", heading_deg = {addition.ap.heading_deg:g}"
    print(
        f"{result.accuracy.share:.0%} of the area is under {assumed.target_m:g} m;"
        f" the median bound is {np.median(result.accuracy.bound_m):.2f} m."
    )
    print(f"Worst case with one AP down: {loss.accuracy.share:.0%}, without {loss.ap.id}.")
    print(f"Best place for one more: {where}, which gives {addition.accuracy.share:.0%}.")
    print(f"This assumes {assumed.angle_deg:g}° and {assumed.rssi_db:g} dB of noise, and a clear view.", flush=True)
    try:
        draw = figures().draw_forecast
    except FpstreamError as error:
        if out:
            raise
        say(f"There is no picture: {error}")
        return
    draw(out := out or Path("accuracy.png"), result, assumed.target_m)
    print(f"Wrote {out}.")
