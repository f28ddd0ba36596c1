"""Finds the APs that have changed since the survey: the other APs locate the traffic, and each is tried by that."""

from typing import NamedTuple

import numpy as np

from fpstream.estimators.posterior import Posterior
from fpstream.kinds import AOA, KINDS, RSSI
from fpstream.kinds.angle.bearing import fit_bias
from fpstream.kinds.rssi.health import GAIN_DB
from fpstream.kinds.rssi.path_loss import Levels, Where, find_source
from fpstream.mapping.calibration.mounting import Mounting, agreements, angles_under, mounting_of
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.mapping.knowledge import Knowledge, Known, gains_of
from fpstream.mapping.traffic.rounds import hints_for, placed_at
from fpstream.model.numeric import Real
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site
from fpstream.radiomap.map import RadioMap

SCANS, MIN_PLACES = 300, 30  # that an AP is tried by
WITNESSES = 4  # APs in a scan, the one on trial included
WIDTH_SPREADS, LEAST_WIDTH_DEG = 2.0, 2.0
UNCHANGED = 0.6  # an agreement with the survey that settles it
BETTER, BETTER_BY = 1.4, 0.12  # times that agreement, and more, that another mounting must have
LEAST_GAIN_DB = 0.7 * GAIN_DB  # so that what the health check names is also mended
MOVED_M, MOVED_SCATTER = 2.0, 0.75  # an AP with no angles has moved if it is this far off, and scatters that much less


class Changes(NamedTuple):
    remounted: set[int]  # their survey no longer holds
    gains_db: dict[int, float]  # theirs holds once it is shifted by this
    found_at: dict[int, tuple[float, float]]  # those of the first that measure no angles


def changes_since(site: Site, radio_map: RadioMap, knowledge: Knowledge, traffic: Traffic) -> Changes:
    """The map and the knowledge are from the survey alone."""
    changes, posterior, scans = Changes(set(), {}, {}), Posterior(radio_map), traffic.scans
    calibrated, opens = corrected(site, scans, gains_of(knowledge)), scans.opens_reading & ~np.isnan(scans.value)
    is_witnessed = np.bincount(scans.owner[opens], minlength=len(scans)) >= WITNESSES
    is_surveyed = np.array([fit.places > 0 for fit in radio_map.header.fits])
    for ap in np.flatnonzero(is_surveyed).tolist():
        rows = scans.owner[opens & (scans.ap == ap)]
        rows = np.random.default_rng(0).permutation(rows[is_witnessed[rows]])[:SCANS]
        if len(rows) < MIN_PLACES:
            continue
        is_trusted = is_surveyed & ~np.isin(np.arange(len(site.aps)), [ap, *changes.remounted])
        posterior.use_aps(is_trusted, np.repeat(is_trusted[:, None], len(KINDS), axis=1))
        its = calibrated.take(rows)
        estimates = posterior.estimate(its, hints_for(traffic.take(rows)))
        found = np.flatnonzero(estimates.rows["found"])
        placed = placed_at(estimates, radio_map, traffic.take(rows), Survey.empty())
        errors = np.full((len(KINDS), len(rows)), np.nan)  # against the direct path, where the survey saw that
        is_its = its.ap == ap
        errors[its.kind[is_its], its.owner[is_its]] = estimates.residuals["error"][is_its]
        errors, offset_db = errors[:, found], estimates.rows["offset_db"][found]

        in_view = placed.take(np.flatnonzero(~np.isnan(errors[AOA.number]))).of_ap(ap, site.aps[ap])
        if _is_remounted(site, ap, in_view, knowledge.get(ap, Known())):
            changes.remounted.add(ap)
            continue
        has_level = np.flatnonzero(~np.isnan(errors[RSSI.number]))
        if len(np.unique(placed.place[has_level])) < MIN_PLACES:
            continue
        error_db, with_levels = errors[RSSI.number, has_level], placed.take(has_level)
        if ap not in knowledge and (xy := _moved_to(site, ap, with_levels, error_db, offset_db[has_level], radio_map)):
            changes.remounted.add(ap)
            changes.found_at[ap] = xy
        elif (
            abs(shift_db := float(np.quantile(error_db, 0.5, weights=with_levels.weight, method="inverted_cdf")))
            > LEAST_GAIN_DB
        ):
            changes.gains_db[ap] = shift_db
    return changes


def _is_remounted(site: Site, ap: int, placed: Placed, known: Known) -> bool:
    if not known.bearing or len(np.unique(placed.place)) < MIN_PLACES:
        return False
    width_deg = max(WIDTH_SPREADS * known.bearing.spread_deg, LEAST_WIDTH_DEG)

    def fit_of(mounting: Mounting) -> float:
        return float(np.average(agreements(site, ap, placed, mounting, width_deg), weights=placed.weight))

    if (as_surveyed := fit_of(Mounting(known.bearing, known.gains))) > UNCHANGED:
        return False
    if not (anew := mounting_of(site, ap, placed)).bearing:
        return False
    bearing = fit_bias(anew.bearing, *angles_under(site, ap, placed, anew.gains), placed.weight).bearing
    return fit_of(anew._replace(bearing=bearing)) > max(BETTER * as_surveyed, as_surveyed + BETTER_BY)


def _moved_to(
    site: Site, ap: int, placed: Placed, error_db: Real, offset_db: Real, radio_map: RadioMap
) -> tuple[float, float] | None:
    """Where plain path loss explains its RSSI clearly better than its survey does."""
    if not (position := site.aps[ap].position):
        return None
    scans, header = placed.scans, radio_map.header
    levels = Levels(
        placed.xy, placed.floor, scans.value[scans.is_of(RSSI.number) & (scans.ap == ap)] - offset_db, placed.weight
    )
    source = find_source(levels, Where(placed.xy[:0], placed.floor[:0]), header.weakest_dbm, header.spacing_m)
    if (levels.rssi_dbm - source.rssi_dbm(levels.xy, levels.floor)).std() > MOVED_SCATTER * error_db.std():
        return None
    return (source.x, source.y) if np.hypot(source.x - position[0], source.y - position[1]) > MOVED_M else position[:2]
