"""The methods by themselves, on plain arrays. docs/python.md describes each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from fpstream.direction.inspection import Music, inspect
from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import FoldedSheet, tune
from fpstream.model import limits
from fpstream.model.errors import FpstreamError
from fpstream.model.matrix import Symmetric, determinant, inverse, trace
from fpstream.model.numeric import Real
from fpstream.model.places import FOLDS
from fpstream.model.site import Array, ToneSpacing
from fpstream.offline.bound import Assumptions, aps_over, fisher_at
from fpstream.storage.config_file import load_config

MAX_RANK = 64
SINGULAR = 1e-9  # det / trace²


class Completed(NamedTuple):
    values: Real
    rank: int
    eta: float
    lam: float


def music(iq: ArrayLike, array: Mapping[str, Any], tone_spacing_hz: float | None = None) -> Music:
    """The paths in one reading (elements, snapshots), and its spectrum. `array` is as in the config."""
    try:
        layout = msgspec.convert(msgspec.to_builtins(array, enc_hook=_as_list), Array)
        spacing_hz = msgspec.convert(tone_spacing_hz and float(tone_spacing_hz), ToneSpacing | None)
    except (msgspec.ValidationError, TypeError, ValueError) as error:
        raise FpstreamError(f"array or tone_spacing_hz: {error}.") from None
    snapshots = _numbers("iq", iq, np.complex64)
    if snapshots.ndim != 2 or len(snapshots) != layout.size or not 0 < snapshots.shape[1] <= limits.MAX_SNAPSHOTS:
        raise FpstreamError(f"iq has the shape {snapshots.shape}. Give ({layout.size}, 1 to {limits.MAX_SNAPSHOTS}).")
    if not (np.isfinite(snapshots).all() and snapshots.any()):
        raise FpstreamError("iq is all zero, or holds NaN or infinity.")
    return inspect(snapshots, layout, spacing_hz)


def slr(grid: ArrayLike, rank: int | None = None, eta: float | None = None, lam: float | None = None) -> Completed:
    """A grid with NaN for its unknown entries, completed. Those parameters that are not given are cross-validated."""
    values = _numbers("grid", grid, float)
    if values.ndim != 2 or np.isinf(values).any() or np.isnan(values).all() or values.size > limits.MAX_GRID_NODES:
        raise FpstreamError(f"grid must have two dimensions, up to {limits.MAX_GRID_NODES} entries, and a known one.")
    eta, lam = _number("eta", eta), _number("lam", lam)
    if (
        not (rank is None or rank in range(MAX_RANK + 1))
        or not (eta is None or 0 < eta < 1e9)
        or not 0 <= (lam or 0) < 1e9
    ):
        raise FpstreamError(f"rank must be 0 to {MAX_RANK}, eta above 0, and lam 0 or more.")
    is_known = ~np.isnan(values)
    known = values[is_known]
    mean, spread = known.mean(), known.std() or 1.0
    sheet = Sheet(values.shape, np.argwhere(is_known), (known - mean) / spread, np.ones(len(known)))
    given = {name: its for name, its in {"rank": rank and int(rank), "eta": eta, "lam": lam}.items() if its is not None}
    tuning = replace(
        tune([FoldedSheet(sheet, np.random.default_rng(0).permutation(len(known)) % FOLDS)], given), **given
    )
    return Completed(mean + spread * tuning.complete([sheet])[0], tuning.rank, tuning.eta, tuning.lam)


def crlb(config: str | Path, xy: ArrayLike, floor: int = 0, z: float | None = None, **noise: float | None) -> Real:
    """(..., 2, 2) the least covariance at points (..., 2); infinite where the APs leave a direction open."""
    site, points = load_config(Path(config)).site, _numbers("xy", xy, float)
    if points.shape[-1:] != (2,) or not np.isfinite(points).all():
        raise FpstreamError(f"xy has the shape {points.shape}, or is not finite. Give [x, y], or an array of those.")
    try:
        given = {name: _number(name, value) for name, value in noise.items() if value is not None}
        (assumed := Assumptions(**given)).check()  # type: ignore[arg-type]
    except (TypeError, FpstreamError):
        raise FpstreamError("give angle_deg, rssi_db, range_sd_m, sweep_deg or range_m, each above 0.") from None
    if floor not in range(-limits.MAX_FLOOR, limits.MAX_FLOOR + 1) or not (rises_m := aps_over(site, int(floor))):
        raise FpstreamError(f"{config} has no AP with a position on floor {floor}.")
    height_m = site.device_height_m if (z := _number("z", z)) is None else z
    fisher = Symmetric(
        *np.sum([fisher_at(ap, height_m + rise_m, points, assumed) for ap, rise_m in rises_m.items()], 0)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        xx, across, yy = np.where(determinant(fisher) > SINGULAR * trace(fisher) ** 2, inverse(fisher), np.inf)
    return np.stack([xx, across, across, yy], axis=-1).reshape(*points.shape, 2)


def _number(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if (number := _numbers(name, value, float)).ndim or not np.isfinite(number):
        raise FpstreamError(f"{name} must be one finite number.")
    return float(number)


def _numbers(name: str, values: ArrayLike, dtype: type) -> Any:
    try:
        return np.ma.filled(np.ma.asarray(values, dtype), np.nan)
    except (TypeError, ValueError) as error:
        raise FpstreamError(f"{name} is not an array of numbers: {error}.") from None


def _as_list(value: Any) -> Any:
    return np.asarray(value, float if np.ndim(value) else None).tolist()
