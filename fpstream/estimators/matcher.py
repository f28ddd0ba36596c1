"""Estimates, with their uncertainty, from scans and one radio map."""

import numpy as np

from fpstream.estimators import search, uncertainty
from fpstream.estimators.likelihood import SILENCE, Model
from fpstream.estimators.neighbours import Neighbours
from fpstream.model.numeric import Mask, Real
from fpstream.model.records import COLUMNS, COV, CRLB_M, ESTIMATE_COLUMNS, Estimates, Method, Scans
from fpstream.radiomap.grid import Lattice
from fpstream.radiomap.map import LEVELS_AT, LOG_SILENT, RadioMap, Trust

ROOT_SPACINGS = 1.5  # the search starts from squares this many survey spacings wide: the map has no finer features
NO_PRIOR = np.array([[0.0, 1.0, -np.inf, -np.inf, np.inf, np.inf]])


def widen(table: Real, trust: Trust, lattice: Lattice) -> None:
    extent = lattice.nx * lattice.cell_m, lattice.ny * lattice.cell_m
    uncertainty.widen(table, float(trust.cov_scale), float(trust.typical_misfit), *extent)


def _weights(trust: Trust) -> tuple[float, float, float, float]:
    return trust.rssi_correlation, trust.heard_weight, trust.silence_weight, trust.angle_correlation


class Matcher:
    def __init__(self, radio_map: RadioMap, method: Method = "posterior", k: int = 4, *, scaled: bool = False) -> None:
        self.map = radio_map
        header, cells, trust = radio_map.header, radio_map.cells, radio_map.header.trust
        lattice = header.lattice
        self._neighbours = None if method == "posterior" else Neighbours(radio_map, method, k, scaled=scaled)
        root_cells = min(ROOT_SPACINGS * header.spacing_m / lattice.cell_m, max(min(lattice.nx, lattice.ny) / 6, 1))
        numbers = (
            float(number)
            for number in (lattice.x, lattice.y, lattice.cell_m, root_cells, header.weakest_dbm, *_weights(trust))
        )
        self._model = Model(*cells[:5], np.zeros(lattice.shape), np.zeros(len(header.ap_ids)), *numbers)
        self._leaves = np.empty((search.MAX_LEAVES, 6))
        self._scratch = np.empty((max(len(header.ap_ids), len(lattice.floors)), 4))
        self._mask: Real | None = None
        self.distrust(np.zeros((len(header.ap_ids), 2), bool))
        self.set_live(np.ones(len(header.ap_ids), bool))

    def weighted(self, trust: Trust) -> "Matcher":
        """This matcher, from now on with other weights in its likelihood."""
        self._model = Model(*self._model[:-4], *_weights(trust))
        return self

    def distrust(self, faulty: Mask) -> None:
        """Stop using the RSSI or the angles (APs, 2) of some APs. Those that the map does not know are never used."""
        unused = faulty | (self.map.cells.windows[..., LEVELS_AT].max(axis=0) < 0)[:, None]
        self._mask = np.where(unused[:, [0, *[1] * (COLUMNS - 1)]], np.nan, 1.0) if unused.any() else None

    def set_live(self, live: Mask) -> None:
        """Only a live AP's silence is evidence."""
        for ap in np.flatnonzero(live != self._model.live).tolist():
            for level in range(len(self.map.header.lattice.floors)):
                if (layer := self.map.layer(level, ap, 0)) is not None:
                    change = layer[..., LOG_SILENT] if live[ap] else -layer[..., LOG_SILENT]
                    self._model.log_silence[self.map.window(level, ap).slices] += change
        self._model.live[:] = live

    def usable(self, scans: Scans) -> Real:
        return scans.values if self._mask is None else scans.values * self._mask[scans.ap]

    def __call__(self, scans: Scans, priors: Real | None = None) -> Estimates:
        """A scan holds each AP once at most. Rows of `priors` are like NO_PRIOR, with the box in cells."""
        count, model, header = len(scans), self._model, self.map.header
        priors = NO_PRIOR.repeat(count, axis=0) if priors is None else priors
        used = self.usable(scans)
        table, floor_chance = np.zeros((count, ESTIMATE_COLUMNS)), np.zeros((count, len(header.lattice.floors)))
        search.search(model, scans.start, scans.ap, used, priors, self._leaves, self._scratch, table, floor_chance)
        residuals = np.empty((len(scans.ap), 3))
        uncertainty.examine(model, scans.start, scans.ap, scans.values, used, priors, table, residuals)
        widen(table, header.trust, header.lattice)
        if self._neighbours:
            at = self._neighbours(Scans(scans.start, scans.ap, used), model.live > 0, priors[:, SILENCE] > 0)
            # Their error, as the posterior sees it, is its own plus the way from its answer to theirs.
            shift = at[:, :2] * model.cell_m + (model.x_m, model.y_m) - table[:, :COV]
            table[:, :COV] += shift
            table[:, COV:CRLB_M] += uncertainty.outer(shift)
            floor_chance = (at[:, 2:] == np.arange(floor_chance.shape[1])).astype(float)
        return Estimates(table, floor_chance, residuals)
