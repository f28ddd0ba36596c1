"""The default estimator: the map as a likelihood, and the geometric median of the posterior."""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from fpstream.estimators.echoes.refinement import is_guided, refine
from fpstream.estimators.echoes.scan import EchoModel
from fpstream.estimators.ellipse import ODD_MISFITS, Calibration, draw_ellipses
from fpstream.estimators.evidence import Evidence, Model, gather, has_sweeps, model_of, room_for
from fpstream.estimators.examination import examine
from fpstream.estimators.height import WithHeight
from fpstream.estimators.likelihood import spot_at
from fpstream.estimators.methods import Matching
from fpstream.estimators.outside import SURE, Surroundings, is_blunt, weigh_outside
from fpstream.estimators.peaks import MAX_PEAKS, Peak, gather_peaks
from fpstream.estimators.preparation import Preparation
from fpstream.estimators.protocol import Estimate, Estimates, Estimator, Hint, Residual
from fpstream.estimators.quadtree import MAX_LEAVES, Box, Leaf, integrate
from fpstream.estimators.summary import summarise
from fpstream.kinds import KINDS
from fpstream.model.compiling import compiled, jitable
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.matrix import Vector, apply, inverse, isotropic, plus
from fpstream.model.numeric import Index, Mask, Records
from fpstream.model.observations import Scans
from fpstream.radiomap.map import RadioMap

ROUGHNESS = 3.0  # of a posterior that the signals will refine, from where the track expects the device


class _Search(NamedTuple):
    model: Model
    odd_misfit: float
    room: Evidence
    leaves: Records


@jitable
def _box_in_cells(model: Model, hint: Hint) -> Box:
    return Box(
        x_min=(hint.x_min - model.x_m) / model.cell_m,
        y_min=(hint.y_min - model.y_m) / model.cell_m,
        x_max=(hint.x_max - model.x_m) / model.cell_m,
        y_max=(hint.y_max - model.y_m) / model.cell_m,
    )


@jitable
def _onto_the_ridge(model: Model, point: Vector, estimate: Estimate) -> Vector:
    """A sweep's posterior may be far thinner than its leaves. One Gauss-Newton step, of about a cell at most."""
    news, (_, nx, ny) = estimate.news, model.log_prior.shape
    firmness = plus(news.information, isotropic(model.cell_m**-2))
    step_m = apply(inverse(firmness), Vector(news.pull_x, news.pull_y))
    x = min(max(point.x + step_m.x / model.cell_m, 0.0), nx - 1e-6)
    y = min(max(point.y + step_m.y / model.cell_m, 0.0), ny - 1e-6)
    estimate.x_m, estimate.y_m = model.x_m + x * model.cell_m, model.y_m + y * model.cell_m
    return Vector(x, y)


@compiled
def _estimate(
    search: _Search, start: Index, observations: Records, hints: Records, out: Estimates, peaks: Records
) -> int:
    """Search within each hint's box first, and everywhere if the scan does not fit there.

    Returns how many of the estimates rest on RSSI.
    """
    model, blunt = search.model, 0
    everywhere = Box(-math.inf, -math.inf, math.inf, math.inf)
    for n in range(len(hints)):
        estimate: Estimate = out.rows[n]
        scan = observations[start[n] : start[n + 1]]
        residuals = out.residuals[start[n] : start[n + 1]]
        evidence = gather(model, scan, hints[n], search.room)
        may_be_rough = peaks.shape[1] > 0 and not hints[n].needs_fine_residuals
        roughness = ROUGHNESS if may_be_rough and is_guided(scan, hints[n]) else 1.0
        for box in (_box_in_cells(model, hints[n]), everywhere):
            count, estimate.log_evidence = integrate(model, evidence, box, roughness, search.leaves)
            leaves = search.leaves[:count]
            estimate.found = len(leaves) > 0
            if estimate.found:
                point = summarise(model, leaves, hints[n].luck, estimate, out.floor_chance[n])
                # Sweeps move a fix onto their ridge, but never a random draw. The loop inlines `examine` only once.
                is_moved = has_sweeps(evidence) and math.isnan(hints[n].luck)
                for is_last in (not is_moved, True):
                    examine(
                        model,
                        evidence,
                        scan,
                        spot_at(model, estimate.floor_index, point.x, point.y, 0.0),
                        estimate,
                        residuals,
                    )
                    if is_last:
                        break
                    point = _onto_the_ridge(model, point, estimate)
            if box.x_min == -math.inf or (estimate.found and estimate.misfit < search.odd_misfit):
                gather_peaks(model, leaves, estimate.floor_index, peaks[n])
                break
        estimate.z_m, estimate.z_variance = model.plane_m + evidence.rise_m, HEIGHT_SPREAD_M**2
        estimate.log_inside = SURE
        blunt += is_blunt(estimate)
    return blunt


class Posterior:
    kinds = KINDS

    def __init__(self, radio_map: RadioMap, surroundings: Surroundings | None = None) -> None:
        """With no surroundings, every device is taken to be on the map."""
        self._surroundings = surroundings
        self._map, header = radio_map, radio_map.header
        self._is_mapped = np.asarray(radio_map.knows.any(axis=1, keepdims=True))
        self._preparation = Preparation(header)
        self._calibration = Calibration.of(header.trust, header.grid)
        has_echoes = len(radio_map.echoes.images) and header.trust.echo_weight
        self._echoes = EchoModel.of(radio_map) if has_echoes else None
        odd_misfit = ODD_MISFITS * header.trust.typical_misfit
        self._search = _Search(model_of(radio_map), odd_misfit, room_for(0), Leaf.zeros(MAX_LEAVES))
        self.use_aps(np.ones(len(header.ap_ids), bool), self._is_mapped)

    def use_aps(self, live: Mask, trusted: Mask) -> None:
        model = self._search.model
        for ap in np.flatnonzero(live != model.live).tolist():
            for floor_index in self._map.floor_indices(ap):
                log_silent = self._map.hearing(floor_index, ap)["log_silent"]
                its_cells = model.log_silence[floor_index][self._map.window(floor_index, ap).slices]
                its_cells += log_silent if live[ap] else -log_silent
        model.live[:] = live
        model.trusted[:] = trusted & self._is_mapped

    def estimate(self, scans: Scans, hints: Records) -> Estimates:
        scans, observations = self._preparation(scans), len(scans.observations)
        if observations > len(self._search.room.witnesses):
            self._search = self._search._replace(room=room_for(observations))
        floor_chance = np.zeros((len(scans), len(self._map.header.grid.floors)))
        estimates = Estimates(Estimate.zeros(len(scans)), floor_chance, Residual.zeros(observations))
        echoes = self._echoes if len(scans.signals) else None
        peaks = Peak.zeros((len(scans), MAX_PEAKS if echoes else 0))
        blunt = _estimate(self._search, scans.start, scans.observations, hints, estimates, peaks)
        if echoes:
            refine(echoes, scans.start, scans.observations, scans.signals, hints, peaks, estimates)
        draw_ellipses(estimates.rows, self._calibration)
        if blunt and self._surroundings:
            weigh_outside(self._surroundings, scans.start, scans.observations, hints, estimates)
        self._preparation.finish(scans, estimates.residuals)
        return estimates

    def without_echoes(self) -> "Posterior":
        """It follows this one's `use_aps`."""
        plain = copy(self)
        plain._echoes = plain._surroundings = None
        return plain


def posterior(radio_map: RadioMap, _matching: Matching) -> Estimator:
    at_the_hint = Posterior(radio_map, Surroundings.of(radio_map))
    if radio_map.header.heights.highest_m:
        return WithHeight(at_the_hint, at_the_hint.without_echoes(), radio_map)
    return at_the_hint
