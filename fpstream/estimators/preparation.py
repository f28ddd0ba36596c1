"""Observations in the map's own terms: sweeps as their features, and APs' own variances as the survey rescales them.

They keep their number and their order, so that each residual still belongs to one that was given.
"""

import numpy as np

from fpstream.kinds import BEAMS, KINDS
from fpstream.kinds.angle.snapshots import own_variances
from fpstream.kinds.beams.trend import MIN_SECTORS
from fpstream.model.numeric import Index, Records
from fpstream.model.observations import Scans
from fpstream.radiomap.header import Header


class Preparation:
    def __init__(self, header: Header) -> None:
        self._codebooks = {ap: fit.codebook for ap, fit in enumerate(header.fits) if fit.codebook}
        self._rescales = any(fit.rescalings for fit in header.fits)
        shape = len(header.fits), len(KINDS)
        self._factor, self._usual = np.ones(shape), np.zeros(shape)
        for ap, fit in enumerate(header.fits):
            for kind in KINDS if fit.rescalings else ():
                if rescaling := fit.rescalings.get(kind.name):
                    self._factor[ap, kind.number], self._usual[ap, kind.number] = rescaling.factor, rescaling.usual

    def __call__(self, scans: Scans) -> Scans:
        has_sweeps = np.count_nonzero(scans.kind == BEAMS.number) > 0
        if not (has_sweeps or self._rescales):
            return scans
        observations = scans.observations.copy()
        if self._rescales:
            told = np.flatnonzero(own_variances(scans))
            whose = scans.ap[told], scans.kind[told]
            observations["variance"][told] = self._factor[whose] * (observations["variance"][told] - self._usual[whose])
        if has_sweeps:
            sectors, reading = _sectors(scans)
            is_unmapped = ~np.isin(scans.ap[sectors], list(self._codebooks))
            # A sweep that is all of its reading keeps one sector, to show that the AP heard the device.
            observations["value"][sectors[is_unmapped & ~scans.opens_reading[sectors]]] = np.nan
            for ap in self._codebooks.keys() & set(scans.ap[sectors].tolist()):
                is_its = scans.ap[sectors] == ap
                self._to_features(observations, ap, sectors[is_its], reading[is_its])
        return Scans(scans.start, observations, scans.signals)

    def finish(self, scans: Scans, residuals: Records) -> None:
        """Give each sector the root mean square of its sweep's features' deviations, and say whether that was used."""
        if self._codebooks:
            sectors, reading = _sectors(scans)
            is_known = ~np.isnan(residuals["error"][sectors])
            count = np.bincount(reading, is_known)[reading]
            squares = np.bincount(reading, residuals["deviations"][sectors] ** 2)[reading]
            residuals["error"][sectors] = np.sqrt(squares / np.where(count > 0, count, np.nan))

    def _to_features(self, observations: Records, ap: int, sectors: Index, reading: Index) -> None:
        """The first few of each sweep's observations become its features, and the others lose their values."""
        codebook = self._codebooks[ap]
        _, first, row = np.unique(reading, return_index=True, return_inverse=True)
        number, turn = observations["sector"][sectors], np.arange(len(sectors)) - first[row]
        is_known = number < codebook.sectors
        sweeps_db = np.full((len(first), codebook.sectors), np.nan)
        sweeps_db[row[is_known], number[is_known]] = observations["value"][sectors[is_known]]
        measured = np.bincount(row, is_known)
        sweeps_db[measured < MIN_SECTORS] = 0
        features = codebook.features(sweeps_db)
        is_feature = turn < np.minimum(measured - 1, features.value.shape[1])[row]
        chosen, which = sectors[is_feature], (row[is_feature], turn[is_feature])
        observations["value"][sectors] = np.nan
        observations["value"][chosen] = features.value[which]
        observations["variance"][chosen] = features.variance[which]
        observations["sector"][sectors] = turn


def _sectors(scans: Scans) -> tuple[Index, Index]:
    """Their observations, and for each a number that its sweep has to itself."""
    sectors = np.flatnonzero(scans.kind == BEAMS.number)
    return sectors, scans.opens_reading.cumsum()[sectors]
