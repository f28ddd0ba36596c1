"""The radio map: what each AP is expected to measure in each cell, and how surely."""

import io
import zipfile
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct

from fpstream.model.errors import MapError
from fpstream.model.numeric import Index, Real
from fpstream.radiomap.grid import Lattice, Window

FORMAT = 1

# A cell holds each expected value as a small plane, so that it can be read off the grid.
MEAN, SLOPE_X, SLOPE_Y, VARIANCE, WEIGHT = range(5)
LOG_HEARD, LOG_SILENT = 4, 5  # an RSSI cell has these in place of WEIGHT
LEVEL_FIELDS, PATH_FIELDS = 6, 5
PATHS = 3  # an angle cell holds the direct path, then two steady echoes
LEVELS_AT, ANGLES_AT = 4, 5  # after i, j, ni, nj in `windows`: first rows of RSSI, aoa and elevation; -1 for none
IS_LINE = 3
NO_WINDOW = (0, 0, 0, 0, -1, -1, -1)


class Cells(NamedTuple):
    """The map's arrays. Each AP has, on each floor, a window outside which it hears nothing."""

    windows: Index  # (floors, APs, 7)
    levels: Real  # (cells, LEVEL_FIELDS) float32
    angles: Real  # (cells, PATHS, PATH_FIELDS) float32
    noise: Real  # (APs, 4) the variance of repeated RSSI, aoa and elevation at one place; then 1 for a line array
    log_prior: Real  # (floors, nx, ny) float32; -inf where nobody can be
    support: Real  # (floors, nx, ny) float32, 0 to 1: how well the survey covers the cell


class Trust(Struct, frozen=True):
    """How far the likelihood may be believed, as learned on held-out places. The defaults serve with no survey."""

    rssi_correlation: float = 0.06  # n readings count as n / (1 + correlation * (n - 1))
    heard_weight: float = 0.6  # of the fact that an AP heard the device, beside its RSSI value's weight
    silence_weight: float = 0.3  # of the fact that a live AP did not
    angle_correlation: float = 0.0
    cov_scale: float = 1.5
    typical_misfit: float = 1.0
    steady_share: float = 0.7  # of the error's variance that repeats at one place, which averaging cannot remove
    lag_m: float = 0.0  # how far smoothed angles trail a moving device


class ApFit(Struct, frozen=True):
    """What the survey says about one AP."""

    places: int = 0
    rssi_1m_dbm: float | None = None
    exponent: float | None = None
    heading_error_deg: float | None = None
    mirrored: bool = False
    angle_spread_deg: float | None = None
    direct_share: float | None = None
    rssi_spread_db: float | None = None  # of a reading about the map
    element_phases_deg: tuple[float, ...] | None = None


class Quality(Struct, frozen=True):
    """Errors at held-out places, where the map was built without them."""

    places: int = 0
    mean_m: float | None = None
    p95_m: float | None = None
    suspect_sessions: tuple[str, ...] = ()
    left_out: int = 0  # samples that are stored but not used
    next_places: tuple[tuple[float, float, int], ...] = ()  # x, y and floor of the most useful places to survey


class Header(Struct, frozen=True):
    lattice: Lattice
    ap_ids: tuple[str, ...]
    fits: tuple[ApFit, ...]
    spacing_m: float
    weakest_dbm: float
    samples: int = 0
    trust: Trust = Trust()
    quality: Quality = Quality()
    held_out_m: dict[str, float] = {}  # by sample id: what the next map is compared with
    format: int = FORMAT


@dataclass(frozen=True, slots=True)
class RadioMap:
    header: Header
    cells: Cells

    def with_header(self, **changes: object) -> "RadioMap":
        return RadioMap(msgspec.structs.replace(self.header, **changes), self.cells)

    def for_aps(self, ap_ids: list[str]) -> "RadioMap":
        """The same map, indexed by another list of APs. It knows nothing of the new ones."""
        old = {ap: n for n, ap in enumerate(self.header.ap_ids)}
        order = [old.get(ap, -1) for ap in ap_ids]
        blank = np.tile(NO_WINDOW, (len(self.cells.windows), 1, 1))
        windows = np.ascontiguousarray(np.concatenate([self.cells.windows, blank], axis=1)[:, order])
        cells = self.cells._replace(windows=windows, noise=np.vstack([self.cells.noise, np.ones(4)])[order])
        fits = (*self.header.fits, ApFit())
        return RadioMap(self.header, cells).with_header(ap_ids=tuple(ap_ids), fits=tuple(fits[n] for n in order))

    def window(self, level: int, ap: int) -> Window:
        return Window(level, *self.cells.windows[level, ap, :4].tolist())

    def layer(self, level: int, ap: int, kind: int) -> Real | None:
        """An AP's cells over its window: RSSI for kind 0, aoa for 1 and elevation for 2."""
        window, first = self.window(level, ap), self.cells.windows[level, ap, LEVELS_AT + kind]
        table = self.cells.angles if kind else self.cells.levels
        return (
            table[first : first + window.ni * window.nj].reshape(window.shape + table.shape[1:]) if first >= 0 else None
        )

    def validate(self) -> None:
        """Compiled code trusts these shapes and indices, and a fix must hold no NaN."""
        cells, lattice = self.cells, self.header.lattice
        windows, aps = cells.windows, len(self.header.ap_ids)
        shapes = [array.shape for array in cells]
        tails = [(len(cells.levels), LEVEL_FIELDS), (len(cells.angles), PATHS, PATH_FIELDS), (aps, 4)]
        if (
            shapes != [(len(lattice.floors), aps, 7), *tails, lattice.shape, lattice.shape]
            or len(self.header.fits) != aps
        ):
            raise MapError("the map's arrays do not match its header")
        ends = windows[..., LEVELS_AT:] + windows[..., 2:3] * windows[..., 3:4] * (windows[..., LEVELS_AT:] >= 0)
        if (windows[..., :4] < 0).any() or (ends > (len(cells.levels), *[len(cells.angles)] * 2)).any():
            raise MapError("the map's windows lie outside its arrays")
        if not all(np.isfinite(array).all() for array in (cells.levels, cells.angles, cells.noise)):
            raise MapError("the map holds values that are not finite")
        if not np.isfinite(cells.log_prior).any() or not len(cells.levels):
            raise MapError("the map has no cell where a device could be")

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, header=np.frombuffer(msgspec.json.encode(self.header), np.uint8), **self.cells._asdict())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            with np.load(io.BytesIO(data)) as arrays:
                header = msgspec.json.decode(arrays["header"].tobytes(), type=Header)
                radio_map = cls(header, Cells(*(arrays[name] for name in Cells._fields)))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.DecodeError) as error:
            raise MapError(f"the stored map is damaged: {error}") from None
        if header.format != FORMAT:
            raise MapError(f"the stored map has format {header.format}, and this release reads {FORMAT}")
        radio_map.validate()
        return radio_map


def planes(mean: Real, variance: Real, cell_m: float, *, circular: bool = False) -> list[Real]:
    """MEAN, SLOPE_X, SLOPE_Y and VARIANCE of a field. The variance takes in what a plane misses of its curvature."""
    slopes, bend = [], np.zeros_like(mean)
    for field, out in ((mean, bend), (mean.T, bend.T)):
        steps = field[1:] - field[:-1]
        if circular:
            steps -= 360 * np.round(steps / 360)
        steps = np.concatenate([steps[:1], steps, steps[-1:]])
        slopes.append((steps[1:] + steps[:-1]) / (2 * cell_m))
        out[:] += ((steps[1:] - steps[:-1]) / 12) ** 2
    return [mean, slopes[0], slopes[1].T, variance + bend]
