"""What the compiled loops are given: the map with the state of its APs, and one scan sorted for the likelihood."""

import math
from typing import NamedTuple

import numpy as np

from fpstream.estimators.protocol import Hint
from fpstream.kinds import KINDS, RSSI
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Vector
from fpstream.model.numeric import Index, Mask, Real, Record, Records
from fpstream.model.observations import Observation
from fpstream.radiomap.map import RadioMap

RSSI_NUMBER = RSSI.number
NO_RSSI_DBM = -200.0  # an AP that heard the device but gave no level ranks below all that gave one


class ErrorModel(Record, gc=False):
    """What the likelihood needs of a Kind, and its correlation on this map."""

    lead: int
    period: float
    stray_density: float
    correlation: float


class Model(NamedTuple):
    """The first six are the map's Cells."""

    reaches: Records
    layers: Records
    hearing: Records
    paths: Records
    log_prior: Real
    support: Real
    log_silence: Real  # (floors, nx, ny) the log of the chance that no live AP hears a device there
    live: Mask  # (APs,)
    trusted: Mask  # (APs, kinds)
    kinds: Records  # of ErrorModel
    x_m: float  # of the grid's corner
    y_m: float
    cell_m: float
    spacing_m: float  # of the survey
    weakest_dbm: float
    heard_weight: float
    silence_weight: float


def model_of(radio_map: RadioMap) -> Model:
    """With no AP live or trusted yet."""
    header, cells, trust = radio_map.header, radio_map.cells, radio_map.header.trust
    kinds = (ErrorModel(kind.lead.number, kind.period, kind.stray_density, trust.correlation(kind)) for kind in KINDS)
    return Model(
        reaches=cells.reaches,
        layers=cells.layers,
        hearing=cells.hearing,
        paths=cells.paths,
        log_prior=cells.log_prior,
        support=cells.support,
        log_silence=np.zeros(header.grid.shape),
        live=np.zeros(len(header.ap_ids), bool),
        trusted=np.zeros((len(header.ap_ids), len(KINDS)), bool),
        kinds=ErrorModel.array(kinds),
        x_m=float(header.grid.x),
        y_m=float(header.grid.y),
        cell_m=float(header.grid.cell_m),
        spacing_m=float(header.spacing_m),
        weakest_dbm=float(header.weakest_dbm),
        heard_weight=float(trust.heard_weight),
        silence_weight=float(trust.silence_weight),
    )


class Witness(Record, gc=False):
    """An AP in a scan. One with no usable observation neither heard the device nor was silent."""

    ap: int
    has_heard: bool
    strength_dbm: float


class Evidence(NamedTuple):
    """One scan. Compiled code cannot allocate, so the arrays are made once, with room to spare, and refilled."""

    witnesses: Records  # of Witness
    observations: Records  # the usable ones, by kind
    start: Index  # (kinds + 1,) where each kind's begin
    weight: Real  # (kinds,) what one of them counts for
    errors: Real  # these three are room for one kind's observations at one spot
    variances: Real
    densities: Real
    offset_db: float = 0.0
    silence_counts: bool = True
    velocity: Vector = Vector(0.0, 0.0)
    velocity_variance: float = 0.0
    new_within_s: float = 0.0


def room_for(observations: int) -> Evidence:
    return Evidence(
        witnesses=Witness.zeros(observations),
        observations=Observation.zeros(observations),
        start=np.zeros(len(KINDS) + 1, np.int64),
        weight=np.zeros(len(KINDS)),
        errors=np.zeros(observations),
        variances=np.zeros(observations),
        densities=np.zeros(observations),
    )


@jitable
def is_usable(model: Model, observation: Observation) -> bool:
    return model.trusted[observation.ap, observation.kind] and not math.isnan(observation.value)


@jitable
def gather(model: Model, scan: Records, hint: Hint, room: Evidence) -> Evidence:
    witnesses = 0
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
            witness.has_heard = True
            if observation.kind == RSSI_NUMBER:
                witness.strength_dbm = observation.value

    used = 0
    for kind in range(len(model.kinds)):
        for k in range(len(scan)):
            if scan[k].kind == kind and is_usable(model, scan[k]):
                room.observations[used] = scan[k]
                used += 1
        room.start[kind + 1] = used
        # n readings whose errors have the correlation ρ count as n / (1 + ρ (n − 1)).
        errors: ErrorModel = model.kinds[kind]
        readings = room.start[errors.lead + 1] - room.start[errors.lead]
        room.weight[kind] = 1 / (1 + errors.correlation * max(readings - 1, 0))
    return Evidence(
        witnesses=room.witnesses[:witnesses],
        observations=room.observations,
        start=room.start,
        weight=room.weight,
        errors=room.errors,
        variances=room.variances,
        densities=room.densities,
        offset_db=hint.offset_db,
        silence_counts=hint.silence_counts,
        velocity=Vector(hint.vx, hint.vy),
        velocity_variance=hint.velocity_variance,
        new_within_s=hint.new_within_s,
    )
