"""What `fpstream doctor` shows of the APs, as the map has learned them."""

from typing import Any

import msgspec
import tomli_w

from fpstream.cli.common import show
from fpstream.kinds.kind import ApFit
from fpstream.model.site import AccessPoint, Site
from fpstream.radiomap.header import Header

COLUMNS = {
    "places": "places",
    "traffic": "traffic",
    "rssi_1m_dbm": "dBm at 1 m",
    "exponent": "exponent",
    "threshold_dbm": "threshold, dBm",
    "off_m": "m from config",
    "heading_error_deg": "° from config",
    "angle_spread_deg": "angle spread, °",
    "direct_share": "direct share",
}


def show_fits(site: Site, header: Header) -> None:
    pairs = [(ap, fit.beside(ap)) for ap, fit in zip(site.aps, header.fits, strict=True)]
    # Fitted to traffic alone, the poses agree with each other, and would no longer show how far they all may be off.
    position_sd_m = None if header.samples else round(header.trust.frame_m, 2)
    rows = [
        (ap.id, *(getattr(fit, name) for name in COLUMNS), len(fit.reflectors), fit.element_phases_deg and "yes")
        for ap, fit in pairs
    ]
    show(["AP", *COLUMNS.values(), "reflectors", "elements calibrated"], rows)
    if radios := [(ap.id, *_of_its_radio(fit)) for ap, fit in pairs if any(_of_its_radio(fit))]:
        show(["AP", "range offset, m", "range spread, m", "sectors", "its own sd counts for"], radios)
    for ap, fit in pairs:
        if fit.has_changed:
            print(f"Note: {ap.id} has changed since it was first surveyed. The map goes by what it measures now.")
    if tables := [
        f"[[ap]]\n{_as_toml(ap, fit, position_sd_m)}" for ap, fit in pairs if fit.mount and not fit.is_miswired
    ]:
        print("\n# The APs as fitted. Each table may replace that AP's in the config.", *tables, sep="\n")


def _of_its_radio(fit: ApFit) -> tuple[object, ...]:
    factors = ", ".join(
        f"{kind} x{its.factor**0.5:.2g}" if its.factor else f"{kind}: nothing" for kind, its in fit.rescalings.items()
    )
    return fit.range_offset_m, fit.range_spread_m, fit.codebook and fit.codebook.sectors, factors or None


def _as_toml(ap: AccessPoint, fit: ApFit, position_sd_m: float | None) -> str:
    """One line a key, as people write it."""
    keys = msgspec.to_builtins(fit.applied_to(ap)) | {"position_sd_m": position_sd_m}
    if ap.array and fit.element_phases_deg and len(fit.element_phases_deg) == ap.array.size:
        keys |= {"element_phases_deg": fit.element_phases_deg, "element_gains_db": fit.element_gains_db}
    return "".join(f"{key} = {_inline(value)}\n" for key, value in keys.items() if value is not None)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_inline(its)}" for key, its in value.items() if its is not None) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"key": value}).partition(" = ")[2].strip()
