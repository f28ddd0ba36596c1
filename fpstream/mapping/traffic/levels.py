"""Path loss, gains and reporting thresholds, from traffic at positions that are drawn from its posterior.

    RSSI = the AP's path loss + the device's offset + noise

It is reported if it passes the AP's threshold, unless the packet is lost. This is the maximisation of stochastic
expectation-maximisation; a silent AP's RSSI and each device's offset are filled in by their expected values.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.kinds import RSSI
from fpstream.kinds.rssi.path_loss import (
    PRIOR,
    PRIOR_SPREAD,
    Coefficients,
    LearnedLevel,
    Levels,
    PathLoss,
    Where,
    design_of,
    find_source,
)
from fpstream.kinds.rssi.trend import UNSURVEYED_DB
from fpstream.mapping.calibration.placed import Placed
from fpstream.model.geometry import Pose
from fpstream.model.maths import TINY, student_t_weight
from fpstream.model.numeric import Index, Mask, Real
from fpstream.model.observations import Survey
from fpstream.model.site import Site

MIN_READINGS, MIN_UNPOSED_READINGS = 3, 50
FIRST_LOST = 0.1
NEAREST_APS = 16  # of a scan, whose silence is counted
THRESHOLD_QUANTILE = 0.005  # passes over a few freak readings
ABOUT_THE_SITE = np.array([3.0, 0.25, 1.0])  # how far an AP's Coefficients are from the site's
PRIOR_READINGS = 20.0  # what the site's noise and share of lost packets count as, at each AP
OFFSET_DB = 3.0
LEAST_SPREAD_DB = 2.0
STEPS = 3


class _Links(NamedTuple):
    """Pairs of a scan and an AP."""

    row: Index
    slot: Index
    rssi_dbm: Real  # NaN where it was silent


def learn_levels(
    site: Site, placed: Placed, before: Mapping[int, LearnedLevel], survey: Survey
) -> dict[int, LearnedLevel]:
    """A step on from the last round's. An AP that only the survey places is left to that."""
    scans, levels = placed.scans, {}
    is_rssi, owner, surveyed = scans.is_of(RSSI.number), scans.owner, set(survey.scans.ap.tolist())
    for n, ap in enumerate(site.aps):
        its = is_rssi & (scans.ap == n)
        rows, rssi_dbm = owner[its], scans.value[its]
        if len(rows) < (MIN_READINGS if ap.position else MIN_UNPOSED_READINGS) or (not ap.position and n in surveyed):
            continue
        if ap.position:
            pose = Pose.of(ap, site.device_height_m)
            source = PathLoss(
                pose.x, pose.y, pose.height_m, ap.floor, before[n].path_loss.coefficients if n in before else PRIOR
            )
        else:
            heard = Levels(placed.xy[rows], placed.floor[rows], rssi_dbm, placed.weight[rows])
            silent = Where(np.delete(placed.xy, rows, axis=0), np.delete(placed.floor, rows))
            source = find_source(heard, silent, float(rssi_dbm.min()), 1.0)
        levels[n] = (
            before[n]._replace(path_loss=source)
            if n in before
            else LearnedLevel(source, UNSURVEYED_DB, _threshold_dbm(rssi_dbm), FIRST_LOST)
        )
    return _fit(placed, levels) if levels else {}


def _threshold_dbm(rssi_dbm: Real) -> float:
    """Just under the weakest level heard: by the usual gap between the weakest few, and at least by their rounding."""
    weakest = np.sort(rssi_dbm)[int(THRESHOLD_QUANTILE * len(rssi_dbm)) :][:4]
    return float(weakest[0] - max(np.diff(weakest).mean(), 0.5))


def _fit(placed: Placed, levels: Mapping[int, LearnedLevel]) -> dict[int, LearnedLevel]:
    known, count = list(levels.values()), len(levels)
    row, slot, rssi_dbm = _links(placed, levels)
    is_heard, weight = ~np.isnan(rssi_dbm), placed.weight[row]
    sources = np.array([level.path_loss[:4] for level in known])[slot]
    design = design_of(placed.xy[row] - sources[:, :2], sources[:, 2], placed.floor[row] - sources[:, 3])
    coefficients = np.array([level.path_loss.coefficients for level in known])
    spread_db, threshold_dbm, lost = np.array([level[1:] for level in known]).T
    offset_db = np.zeros(len(placed.xy))

    def by_ap(values: Real | Mask) -> Real:
        return np.bincount(slot, weight * values, count)

    def pooled(sums: Real, counts: Real) -> Real:
        return np.asarray((sums + PRIOR_READINGS * sums.sum() / (counts.sum() + TINY)) / (counts + PRIOR_READINGS))

    for _ in range(STEPS):
        mean_dbm = np.einsum("kc,kc->k", design, coefficients[slot]) + offset_db[row]
        spread = spread_db[slot]
        # A silent AP's RSSI was either under its threshold, or anything at all in a lost packet.
        edge = (threshold_dbm[slot] - mean_dbm) / spread
        under = (1 - lost[slot]) * scipy.special.ndtr(edge)
        pull = (1 - lost[slot]) * np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / (lost[slot] + under)
        error = np.where(is_heard, (rssi_dbm - mean_dbm) / spread, -pull)
        information = np.where(is_heard, student_t_weight(error**2), np.maximum(pull * (pull + edge), 0))
        score = np.where(is_heard, information * error, error)
        precision = information / spread**2

        firmness = np.bincount(row, precision, len(offset_db)) + OFFSET_DB**-2
        shift_db = (np.bincount(row, score / spread, len(offset_db)) - offset_db / OFFSET_DB**2) / firmness
        leverage = precision / firmness[row]
        score -= information * shift_db[row] / spread
        change = _step(
            design, slot, row, weight * precision, weight * score / spread, precision / firmness[row], coefficients
        )
        coefficients = coefficients + change
        offset_db += shift_db - np.bincount(row, leverage * np.einsum("kc,kc->k", design, change[slot]), len(offset_db))

        error = error - is_heard * shift_db[row] / spread
        squares = np.where(is_heard, information * error**2 + leverage, 1 - edge * pull) * spread**2
        spread_db = np.maximum(np.sqrt(pooled(by_ap(squares), by_ap(np.ones(1)))), LEAST_SPREAD_DB)
        lost = pooled(by_ap(~is_heard * lost[slot] / (lost[slot] + under)), by_ap(np.ones(1))).clip(0.01, 0.9)
    return {
        ap: LearnedLevel(
            level.path_loss._replace(coefficients=Coefficients(*its.tolist())),
            float(db),
            level.threshold_dbm,
            float(share),
        )
        for (ap, level), its, db, share in zip(levels.items(), coefficients, spread_db, lost, strict=True)
    }


def _links(placed: Placed, levels: Mapping[int, LearnedLevel]) -> _Links:
    scans, aps = placed.scans, np.array(list(levels))
    slot_of = np.full(max(aps.max(), scans.ap.max()) + 1, -1)
    slot_of[aps] = np.arange(len(aps))
    chosen = scans.is_of(RSSI.number) & (slot_of[scans.ap] >= 0)
    mounts = [level.path_loss[:2] for level in levels.values()]
    _, near = scipy.spatial.KDTree(mounts).query(placed.xy, range(1, min(NEAREST_APS, len(aps)) + 1))
    rows = np.broadcast_to(np.arange(len(near))[:, None], near.shape)
    is_silent = ~np.isin(rows * len(slot_of) + aps[near], scans.owner * len(slot_of) + scans.ap)
    return _Links(
        np.append(scans.owner[chosen], rows[is_silent]),
        np.append(slot_of[scans.ap[chosen]], near[is_silent]),
        np.append(scans.value[chosen], np.full(is_silent.sum(), np.nan)),
    )


def _step(
    design: Real, slot: Index, row: Index, precision: Real, score: Real, leverage: Real, coefficients: Real
) -> Real:
    """Newton's, for all APs' Coefficients at once, with the devices' offsets eliminated."""
    count, terms = coefficients.shape
    columns = terms * slot[:, None] + np.arange(terms)
    slopes = scipy.sparse.csr_array(
        (design.ravel(), columns.ravel(), terms * np.arange(len(slot) + 1)), (len(slot), count * terms)
    )
    of_scan = scipy.sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))))
    normal = (slopes.T * precision) @ slopes - ((of_scan * precision) @ slopes).T @ ((of_scan * leverage) @ slopes)
    # Each AP's are the site's, which are in doubt by PRIOR_SPREAD, plus its own.
    own, shared = ABOUT_THE_SITE**2, np.square(PRIOR_SPREAD)
    firmness = np.kron(np.eye(count), np.diag(1 / own)) - np.kron(
        np.ones((count, count)), np.diag(shared / own / (own + count * shared))
    )
    pull = slopes.T @ score + firmness @ (PRIOR - coefficients).ravel()
    return np.linalg.solve(normal.toarray() + firmness, pull).reshape(count, terms)
