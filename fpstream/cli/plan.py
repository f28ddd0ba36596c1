"""fpstream plan."""

from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter
from msgspec.structs import replace

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, Height, figures, say
from fpstream.model.errors import FpstreamError
from fpstream.model.site import AccessPoint
from fpstream.offline.bound import Assumptions
from fpstream.offline.planning import forecast
from fpstream.storage.config_file import load_config


def plan(
    config: ConfigFile = DEFAULT_CONFIG,
    *,
    floor: int | None = None,
    out: Path | None = None,
    device_height_m: Annotated[Height, Parameter(help="How high devices are. By default, the config's.")] = None,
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
    assumed.check()
    site = load_config(config).site
    if device_height_m is not None:
        site = replace(site, device_height_m=device_height_m)
    floor = site.aps[0].floor if floor is None else floor
    result = forecast(site, floor, assumed)
    loss, addition = result.worst_loss, result.best_addition
    print(
        f"{result.accuracy.share:.0%} of the area is under {assumed.target_m:g} m;"
        f" the median bound is {np.nanmedian(result.accuracy.bound_m):.2f} m."
    )
    print(f"Worst case with one AP down: {loss.accuracy.share:.0%}, without {loss.ap.id}.")
    if addition:
        print(f"Best place for one more: {_where(addition.ap, floor)}, which gives {addition.accuracy.share:.0%}.")
    more = f", {assumed.range_sd_m:g} m in ranges" if assumed.range_sd_m else ""
    more += f", {assumed.sweep_deg:g}° from sweeps" if assumed.sweep_deg else ""
    print(
        f"This assumes {assumed.angle_deg:g}° and {assumed.rssi_db:g} dB of noise{more}, and a clear view.", flush=True
    )
    try:
        draw = figures().draw_forecast
    except FpstreamError as error:
        if out:
            raise
        say(f"There is no picture: {error}")
        return
    draw(out := out or Path("accuracy.png"), result, assumed.target_m)
    print(f"Wrote {out}.")


def _where(ap: AccessPoint, planned_floor: int) -> str:
    """A mezzanine may be best served from the hall beneath it."""
    heading = "" if ap.heading_deg is None else f", heading_deg = {ap.heading_deg:g}"
    return (
        f"position = {list(ap.position or ())}{heading}{f', floor = {ap.floor}' if ap.floor or planned_floor else ''}"
    )
