"""Path loss, gains and reporting thresholds, from traffic at positions that are drawn from its posterior.

    RSSI = the AP's path loss + the device's offset + noise

It is reported if it passes the AP's threshold, unless the packet is lost. So an AP's silence is a measurement too.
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
from fpstream.mapping.calibration.elimination import Prior, Terms, joint_step
from fpstream.mapping.calibration.placed import SPOT_M, Placed
from fpstream.mapping.traffic.first_levels import FIRST_LOST, MIN_READINGS, first_level, site_threshold_dbm, sources_of
from fpstream.model.building import Building
from fpstream.model.maths import student_t_weight
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Survey
from fpstream.model.site import Site

MIN_UNPOSED_READINGS = 50
NEAREST_APS = 16  # of a scan, whose silence is counted
MOST_READINGS = 30.0  # of each AP, that all the traffic counts as: walls shade whole rooms alike

ABOUT_THE_SITE = Coefficients(3.0, 0.25, 1.0)  # how far an AP's are from the site's
OFFSET_DB = 3.0
LOST_LIMITS = 0.01, 0.9
LEAST_SPREAD_DB = 2.0
SITE_PRIOR_READINGS, AP_PRIOR_READINGS = 15.0, 20.0  # for a spread, or a share of lost packets

STEPS = 3
LONGEST_STEP = np.array(Coefficients(10.0, 0.3, 3.0))
PLAUSIBLE = Coefficients(-110.0, 1.2, 0.0), Coefficients(0.0, 6.0, 40.0)

ByAp = Mapping[int, LearnedLevel]


class _Links(NamedTuple):
    """Pairs of a scan and an AP."""

    scan: Index
    slot: Index  # the AP's place among those that are fitted
    rssi_dbm: Real  # NaN where it was silent


class _Evidence(NamedTuple):
    """What each link says of its expected level, in units of its AP's spread."""

    pull: Real
    information: Real
    square: Real  # its expected squared error
    is_lost: Real  # the chance that its packet was


def learn_levels(site: Site, placed: Placed, before: ByAp, survey: Survey) -> dict[int, LearnedLevel]:
    """A step on from the last round's. An AP that only the survey places is left to that."""
    scans, levels = placed.scans, {}
    is_rssi, owner, surveyed = scans.is_of(RSSI.number), scans.owner, set(survey.scans.ap.tolist())
    if is_rssi.sum() < MIN_READINGS:
        return {}
    site_dbm, sources, building = site_threshold_dbm(scans), sources_of(site), Building.of(site)
    for n, ap in enumerate(site.aps):
        its = is_rssi & (scans.ap == n)
        rows, rssi_dbm = owner[its], scans.value[its]
        if len(rows) < (MIN_READINGS if ap.position else MIN_UNPOSED_READINGS) or (not ap.position and n in surveyed):
            continue
        source = sources.get(n) or _found_source(placed, rows, rssi_dbm, building)
        if last := before.get(n):
            levels[n] = last._replace(path_loss=source._replace(coefficients=last.path_loss.coefficients))
        else:
            levels[n] = first_level(source, rssi_dbm, site_dbm)
    return _fit(placed, levels, building) if levels else {}


def _found_source(placed: Placed, rows: Index, rssi_dbm: Real, building: Building) -> PathLoss:
    heard = Levels(placed.xy[rows], placed.floor[rows], rssi_dbm, placed.weight[rows])
    silent = Where(np.delete(placed.xy, rows, axis=0), np.delete(placed.floor, rows))
    return find_source(heard, silent, float(rssi_dbm.min()), SPOT_M, building)


def _links(placed: Placed, levels: ByAp) -> _Links:
    scans, aps = placed.scans, np.array(list(levels))
    slot_of = np.full(max(aps.max(), scans.ap.max()) + 1, -1)
    slot_of[aps] = np.arange(len(aps))
    is_heard = scans.is_of(RSSI.number) & (slot_of[scans.ap] >= 0)
    mounts = [(level.path_loss.x, level.path_loss.y) for level in levels.values()]
    _, near = scipy.spatial.KDTree(mounts).query(placed.xy, range(1, min(NEAREST_APS, len(aps)) + 1))
    rows = np.broadcast_to(np.arange(len(near))[:, None], near.shape)
    is_silent = ~np.isin(rows * len(slot_of) + aps[near], scans.owner * len(slot_of) + scans.ap)
    return _Links(
        scan=np.append(scans.owner[is_heard], rows[is_silent]),
        slot=np.append(slot_of[scans.ap[is_heard]], near[is_silent]),
        rssi_dbm=np.append(scans.value[is_heard], np.full(is_silent.sum(), np.nan)),
    )


def _evidence(error: Real, edge: Real, lost: Real) -> _Evidence:
    """`edge` is the threshold's distance from the expected level. Silence has the chance lost + (1 − lost) Φ(edge)."""
    silence = lost + (1 - lost) * scipy.special.ndtr(edge)
    fall = (1 - lost) * np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / silence
    if_silent = -fall, np.maximum(fall * (fall + edge), 0), 1 - edge * fall, lost / silence
    robustness = student_t_weight(error**2)
    if_heard = robustness * error, robustness, robustness * error**2, np.zeros_like(error)
    return _Evidence(*np.where(np.isnan(error), if_silent, if_heard))


def _fit(placed: Placed, levels: ByAp, building: Building) -> dict[int, LearnedLevel]:
    """The unknowns are each AP's Coefficients less the site's, and then the site's. A scan's own is its offset."""
    count, (scan, slot, rssi_dbm) = len(levels), _links(placed, levels)
    is_heard, weight = ~np.isnan(rssi_dbm), placed.weight[scan]
    weight = weight * min(MOST_READINGS * count / float(weight @ is_heard), 1)
    x, y, height_m, floor = np.array([level.path_loss[:4] for level in levels.values()])[slot].T
    design = design_of(
        placed.xy[scan] - np.column_stack([x, y]), height_m, placed.floor[scan], floor.astype(int), building
    )
    numbers = np.arange(3 * (count + 1)).reshape(-1, 3)
    columns = np.hstack([numbers[slot], np.tile(numbers[-1], (len(slot), 1))])
    prior_spread = np.append(np.tile(ABOUT_THE_SITE, count), PRIOR_SPREAD)

    coefficients = np.array([level.path_loss.coefficients for level in levels.values()])
    spread_db, threshold_dbm, lost = np.array([level[1:] for level in levels.values()]).T
    offset_db = np.zeros((len(placed.xy), 1))

    def weighed() -> _Evidence:
        mean_dbm = np.einsum("kc,kc->k", design, coefficients[slot]) + offset_db[scan, 0]
        error, edge = (np.array([rssi_dbm, threshold_dbm[slot]]) - mean_dbm) / spread_db[slot]
        return _evidence(error, edge, lost[slot])

    def pooled(values: Real, prior: float) -> Real:
        """Each AP's mean, drawn towards the site's, and that towards a prior."""
        sums, counts = np.bincount(slot, weight * values, count), np.bincount(slot, weight, count)
        of_site = (sums.sum() + SITE_PRIOR_READINGS * prior) / (counts.sum() + SITE_PRIOR_READINGS)
        return np.asarray((sums + AP_PRIOR_READINGS * of_site) / (counts + AP_PRIOR_READINGS))

    for _ in range(STEPS):
        seen, spread, of_site = weighed(), spread_db[slot], coefficients.mean(axis=0)
        terms = Terms(
            scan,
            np.tile(design, 2),
            columns,
            np.ones((len(scan), 1)),
            seen.information / spread**2,
            seen.pull / spread,
            weight,
        )
        back = np.append(of_site - coefficients, PRIOR - of_site)
        step = joint_step(terms, Prior(back, prior_spread), Prior(-offset_db, OFFSET_DB), own_is_known=True)
        change = step.shared[numbers[:-1]] + step.shared[numbers[-1]]
        coefficients = (coefficients + change.clip(-LONGEST_STEP, LONGEST_STEP)).clip(*PLAUSIBLE)
        offset_db = offset_db + step.own
        seen = weighed()
        variance = pooled((seen.square + is_heard * step.leverage) * spread**2, UNSURVEYED_DB**2)
        spread_db, lost = (
            np.maximum(np.sqrt(variance), LEAST_SPREAD_DB),
            pooled(seen.is_lost, FIRST_LOST).clip(*LOST_LIMITS),
        )
    return {
        ap: level._replace(
            path_loss=level.path_loss._replace(coefficients=Coefficients(*coefficients[n].tolist())),
            spread_db=float(spread_db[n]),
            lost_share=float(lost[n]),
        )
        for n, (ap, level) in enumerate(levels.items())
    }
