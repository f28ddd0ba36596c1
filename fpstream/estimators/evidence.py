"""What the compiled loops are given: the map with the state of its APs, and one scan sorted for the likelihood."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.estimators.protocol import Hint
from fpstream.kinds import BEAMS, DELAYS, KINDS, RSSI
from fpstream.kinds.ideal import View
from fpstream.kinds.kind import ApFit
from fpstream.model.compiling import jitable
from fpstream.model.limits import MAX_TONE_PATHS
from fpstream.model.matrix import Vector
from fpstream.model.numeric import Float32, Index, Mask, Real, Record, Records
from fpstream.model.observations import Observation
from fpstream.radiomap.echoes import MAX_DELAY_IMAGES, Echoes
from fpstream.radiomap.map import RadioMap

RSSI_NUMBER, BEAMS_NUMBER, DELAYS_NUMBER = RSSI.number, BEAMS.number, DELAYS.number
ROOT_SPACINGS = 1.5  # roots are this many survey spacings wide: the map has no finer features,
FINE_ROOT_CELLS = 2.5  # but for a sweep's lobes, a walkway's edges and the delays
MIN_ROOTS_ACROSS = 6  # even with no survey, so that a root's blur leaves the geometry recognisable
NO_RSSI_DBM = -200.0  # an AP that heard the device but gave no level ranks below all that gave one


class ErrorModel(Record, gc=False):
    """What the likelihood needs of a Kind, and its correlation on this map."""

    lead: int
    period: float
    stray_density: float
    correlation: float
    is_sweep: bool


class Gap(Record, gc=False):
    """From a cell to the nearest in which one can be."""

    distance_m: Float32
    log_prior: Float32  # of that one


class Model(NamedTuple):
    """The first six are the map's Cells."""

    reaches: Records
    layers: Records
    hearing: Records
    paths: Records
    log_prior: Real
    support: Real
    gaps: Records  # (floors, nx, ny) of Gap; empty unless the map has edges
    log_silence: Real  # (floors, nx, ny) the log of the chance that no live AP hears a device there
    live: Mask  # (APs,)
    trusted: Mask  # (APs, kinds)
    kinds: Records  # of ErrorModel
    delays: Echoes
    delay_weight: float
    has_patterns: bool | None  # sweeps or delays. None and not False, so that their code is not even compiled
    views: Records  # (APs,) of View
    planes_m: Real  # (floors,) the elevation of the height that the cells are drawn for,
    plane_m: float  # and that height
    sees_height: bool
    x_m: float  # of the grid's corner
    y_m: float
    cell_m: float
    root_cells: float  # the width of the quadtree's roots
    weakest_dbm: float
    heard_weight: float
    silence_weight: float


def model_of(radio_map: RadioMap) -> Model:
    """With no AP live or trusted yet."""
    header, cells, trust = radio_map.header, radio_map.cells, radio_map.header.trust
    kinds = (
        ErrorModel(kind.lead.number, kind.period, kind.stray_density, trust.correlation(kind), kind.is_sweep)
        for kind in KINDS
    )
    return Model(
        reaches=cells.reaches,
        layers=cells.layers,
        hearing=cells.hearing,
        paths=cells.paths,
        log_prior=cells.log_prior,
        support=cells.support,
        gaps=_gaps(cells.log_prior, header.grid.cell_m) if header.has_edges else Gap.zeros((0, 0, 0)),
        log_silence=np.zeros(header.grid.shape),
        live=np.zeros(len(header.ap_ids), bool),
        trusted=np.zeros((len(header.ap_ids), len(KINDS)), bool),
        kinds=ErrorModel.array(kinds),
        delays=radio_map.delays,
        delay_weight=float(trust.delay_weight),
        has_patterns=any(fit.codebook for fit in header.fits) or len(radio_map.delays.images) > 0 or None,
        views=View.array(map(_view, header.fits)),
        planes_m=np.add(header.heights.elevations_m, float(header.heights.plane_m)),
        plane_m=float(header.heights.plane_m),
        sees_height=header.heights.highest_m > 0,
        x_m=float(header.grid.x),
        y_m=float(header.grid.y),
        cell_m=float(header.grid.cell_m),
        root_cells=_root_cells(radio_map),
        weakest_dbm=float(header.weakest_dbm),
        heard_weight=float(trust.heard_weight),
        silence_weight=float(trust.silence_weight),
    )


def _root_cells(radio_map: RadioMap) -> float:
    header, grid = radio_map.header, radio_map.header.grid
    side = min(ROOT_SPACINGS * header.spacing_m / grid.cell_m, max(min(grid.nx, grid.ny) / MIN_ROOTS_ACROSS, 1.0))
    is_fine = (
        header.trust.off_walkway_share < 1 or any(fit.codebook for fit in header.fits) or len(radio_map.delays.images)
    )
    return float(min(side, FINE_ROOT_CELLS) if is_fine else side)


def _view(fit: ApFit) -> View:
    if not (point := fit.viewpoint):
        return View(False, False, 1.0, np.zeros(3), np.eye(3))
    return View(True, point.is_line, point.sign, np.array(point.position), np.array(point.axes))


def _gaps(log_prior: Real, cell_m: float) -> Records:
    gaps = Gap.zeros(log_prior.shape)
    for its_gaps, its_prior in zip(gaps, log_prior, strict=True):
        distance_cells, nearest = scipy.ndimage.distance_transform_edt(np.isinf(its_prior), return_indices=True)
        its_gaps["distance_m"] = distance_cells * cell_m
        its_gaps["log_prior"] = its_prior[tuple(nearest)]
    return gaps


class Spot(NamedTuple):
    """A square of floor whose centre lies in cell (i, j)."""

    floor_index: int
    i: int
    j: int
    dx_m: float  # from the cell's centre
    dy_m: float
    blur_m2: float  # the variance of a point in the square, along one side


class Witness(Record, gc=False):
    """An AP in a scan. One with no usable observation neither heard the device nor was silent."""

    ap: int
    has_heard: bool
    strength_dbm: float


class Ray(Record, gc=False):
    """From one of an AP's images to a spot."""

    presence: float
    length_m: float
    way_x: float
    way_y: float
    first: float  # its cosines at the array
    second: float


class Evidence(NamedTuple):
    """One scan. Compiled code cannot allocate, so the arrays are made once, with room to spare, and refilled."""

    witnesses: Records  # of Witness
    observations: Records  # the usable ones, by kind
    start: Index  # (kinds + 1,) where each kind's begin
    weight: Real  # (kinds,) what one of them counts for
    errors: Real  # these three are room for one kind's observations at one spot
    variances: Real
    densities: Real
    rays: Records  # and these two for one reading's delays
    alignments: Real
    offset_db: float = 0.0
    silence_counts: bool = True
    velocity: Vector = Vector(0.0, 0.0)
    velocity_variance: float = 0.0
    new_within_s: float = 0.0
    rise_m: float = 0.0  # of the device, above the map's plane
    rise_variance: float = 0.0


def room_for(observations: int) -> Evidence:
    return Evidence(
        witnesses=Witness.zeros(observations),
        observations=Observation.zeros(observations),
        start=np.zeros(len(KINDS) + 1, np.int64),
        weight=np.zeros(len(KINDS)),
        errors=np.zeros(observations),
        variances=np.zeros(observations),
        densities=np.zeros(observations),
        rays=Ray.zeros(MAX_DELAY_IMAGES),
        alignments=np.zeros((MAX_TONE_PATHS, MAX_DELAY_IMAGES)),
    )


@jitable
def has_sweeps(evidence: Evidence) -> bool:
    return bool(evidence.start[BEAMS_NUMBER] < evidence.start[BEAMS_NUMBER + 1])


@jitable
def is_usable(model: Model, observation: Observation) -> bool:
    return model.trusted[observation.ap, observation.kind] and not math.isnan(observation.value)


@jitable
def gather(model: Model, scan: Records, hint: Hint, room: Evidence) -> Evidence:
    witnesses = kinds = 0
    for k in range(len(scan)):
        observation: Observation = scan[k]
        if k == 0 or observation.ap != scan[k - 1].ap:
            witness: Witness = room.witnesses[witnesses]
            witness.ap = observation.ap
            witness.has_heard = False
            witness.strength_dbm = NO_RSSI_DBM
            witnesses += 1
        witness = room.witnesses[witnesses - 1]
        if is_usable(model, observation):
            kinds |= 1 << observation.kind
            witness.has_heard = True
            if observation.kind == RSSI_NUMBER:
                witness.strength_dbm = observation.value

    used = 0
    for kind in range(len(model.kinds)):
        for k in range(len(scan) if kinds >> kind & 1 else 0):
            if scan[k].kind == kind and is_usable(model, scan[k]):
                room.observations[used] = scan[k]
                used += 1
        room.start[kind + 1] = used
        # n readings whose errors have the correlation ρ count as n / (1 + ρ (n − 1)).
        errors: ErrorModel = model.kinds[kind]
        readings = room.start[errors.lead + 1] - room.start[errors.lead]
        room.weight[kind] = 1 / (1 + errors.correlation * max(readings - 1, 0))
    rise_m = 0.0 if math.isnan(hint.height_m) else hint.height_m - model.plane_m
    return Evidence(
        witnesses=room.witnesses[:witnesses],
        observations=room.observations,
        start=room.start,
        weight=room.weight,
        errors=room.errors,
        variances=room.variances,
        densities=room.densities,
        rays=room.rays,
        alignments=room.alignments,
        offset_db=hint.offset_db,
        silence_counts=hint.silence_counts,
        velocity=Vector(hint.vx, hint.vy),
        velocity_variance=hint.velocity_variance,
        new_within_s=hint.new_within_s,
        rise_m=rise_m,
        rise_variance=hint.height_variance,
    )
