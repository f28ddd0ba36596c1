"""All of a map that is not a cell: where it lies, how far it may be believed, and how good it is."""

from collections.abc import Sequence

from msgspec import Struct

from fpstream.kinds import KINDS, Kind
from fpstream.kinds.kind import ApFit
from fpstream.radiomap.grid import Grid


class Trust(Struct, frozen=True):
    """How far the likelihood may be believed, as learned on held-out places. The defaults serve with no survey."""

    correlations: dict[str, float] = {}  # by leading kind: n readings count as n / (1 + correlation * (n - 1))
    heard_weight: float = 0.6  # of the fact that an AP heard the device, beside its RSSI value's weight
    silence_weight: float = 0.3  # of the fact that a live AP did not
    off_walkway_share: float = 1.0  # of its prior, that a cell keeps where the survey did not go
    cov_scale: float = 1.5
    least_unsurveyed_scale: float = 0.0  # where the survey has not been, and so could not measure it
    echo_weight: float = 0.3  # of the signals' likelihood, in the choice between peaks; 0 turns them off
    delay_weight: float = 0.4  # of the paths that subcarriers part; 0 turns them off
    echo_scale: float = 1.0  # on top of `cov_scale`, for the fixes that it refines
    height_scale: float = 4.0  # of the variance of a height: the APs share much of their error in it
    typical_misfit: float = 1.0
    lost_misfit: float = 3.0  # beyond this, so little agrees with the map that the device may not be on it
    steady_share: float = 0.7  # of the error's variance that repeats at one place, which averaging cannot remove
    lag_m: float = 0.0  # how far smoothed angles trail a moving device
    frame_m: float = 0.0  # the error, along each axis, that the whole map has from the APs' taped positions

    def correlation(self, kind: Kind) -> float:
        return self.correlations.get(kind.lead.name, kind.lead.correlation)


class Quality(Struct, frozen=True):
    """Errors at held-out places, where the map was built without them."""

    places: int = 0
    mean_m: float | None = None
    p95_m: float | None = None
    suspect_sessions: tuple[str, ...] = ()
    left_out: int = 0  # samples that are stored but not used
    orphaned_aps: tuple[str, ...] = ()  # in the survey and not in the config
    next_places: tuple[tuple[float, float, int], ...] = ()  # x, y and floor of the most useful places to survey


class Heights(Struct, frozen=True):
    plane_m: float  # above each floor, that the cells are drawn for
    elevations_m: tuple[float, ...]  # these two go by floor index
    storeys: tuple[int, ...]  # a mezzanine shares its hall's
    highest_m: float = 0.0  # up to which the APs can see a device's height; 0 if they cannot

    @property
    def decks_m(self) -> list[float]:
        """How far each floor lies above the lowest of its storey."""
        return [self.elevations_m[n] - self.elevations_m[self.storeys.index(its)] for n, its in enumerate(self.storeys)]


class Header(Struct, frozen=True):
    grid: Grid
    ap_ids: tuple[str, ...]
    fits: tuple[ApFit, ...]
    spacing_m: float
    weakest_dbm: float
    heights: Heights
    samples: int = 0
    traffic: int = 0  # scans
    trust: Trust = Trust()
    quality: Quality = Quality()
    held_out_m: dict[str, float] = {}  # by sample id: what the next map is compared with
    has_edges: bool = False  # its prior ends sharply, where the config says that nobody can be
    kinds: tuple[str, ...] = tuple(kind.name for kind in KINDS)

    def check_sweep(self, ap: str, sweep: Sequence[float | None]) -> None:
        if codebook := self.fits[self.ap_ids.index(ap)].codebook:
            codebook.check_length(ap, sweep)
