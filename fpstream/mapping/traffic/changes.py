"""Finds the APs that have changed since the survey: the other APs locate the traffic, and each is tried by that."""

import math
from typing import NamedTuple

import numpy as np

from fpstream.estimators.posterior import Posterior
from fpstream.kinds import AOA, KINDS, RANGE, RSSI, Kind
from fpstream.kinds.angle.bearing import fit_bias
from fpstream.kinds.kind import WITNESSES, ApFit
from fpstream.kinds.range.health import shift_of
from fpstream.kinds.rssi.health import GAIN_DB
from fpstream.kinds.rssi.path_loss import Levels, Where, find_source
from fpstream.mapping.calibration.mounting import Mounting, agreements, angles_under, mounting_of
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.mapping.knowledge import Knowledge, Known, gains_of
from fpstream.mapping.traffic.rounds import hints_for, placed_at
from fpstream.model.building import Building
from fpstream.model.numeric import Mask, Real
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site
from fpstream.radiomap.map import RadioMap

SCANS, MIN_PLACES = 300, 30  # that an AP is tried by
WIDTH_SPREADS, LEAST_WIDTH_DEG = 2.0, 2.0  # within which an angle agrees
UNCHANGED = 0.6  # an agreement with the survey that settles it
REFUTED = 0.12  # and one that does so the other way, though no better mounting is found yet: chance gives 0.05
BETTER, BETTER_BY = 1.4, 0.12  # another mounting must have this many times that agreement, and this much more
LENIENCY = 0.7  # so that what the health check names is also mended
LEAST_GAIN_DB = LENIENCY * GAIN_DB
GAIN_DOUBTS = 3.5
MOVED_M, MOVED_SCATTER = 2.0, 0.75  # an AP with no angles has moved if it is this far off, and scatters that much less

Position = tuple[float, float, float]


class Changes(NamedTuple):
    remounted: set[int]  # their survey no longer holds
    shifts: dict[tuple[int, Kind], float]  # theirs holds once those values are shifted by this
    found_at: dict[int, Position]  # those of the first that measure no angles


class _Sightings(NamedTuple):
    """One AP's traffic, as the other APs place it."""

    placed: Placed
    errors: Real  # (kinds, N) against its direct path; NaN where the survey did not see that
    offset_db: Real  # of each scan's device

    def take(self, chosen: Mask) -> "_Sightings":
        return _Sightings(self.placed.take(np.flatnonzero(chosen)), self.errors[:, chosen], self.offset_db[chosen])


def changes_since(site: Site, radio_map: RadioMap, knowledge: Knowledge, traffic: Traffic) -> Changes:
    """The map and the knowledge are from the survey alone."""
    changes, posterior, scans = Changes(set(), {}, {}), Posterior(radio_map), traffic.scans
    opens = scans.opens_reading & ~np.isnan(scans.value)
    owner, heard_by = scans.owner[opens], scans.ap[opens]
    is_witnessed = np.bincount(owner)[owner] >= WITNESSES
    is_surveyed = np.array([fit.places > 0 for fit in radio_map.header.fits])
    for ap in np.flatnonzero(is_surveyed).tolist():
        rows = np.random.default_rng(0).permutation(owner[is_witnessed & (heard_by == ap)])[:SCANS]
        if len(rows) < MIN_PLACES:
            continue
        is_trusted = is_surveyed.copy()
        is_trusted[[ap, *changes.remounted]] = False
        posterior.use_aps(is_trusted, is_trusted[:, None].repeat(len(KINDS), axis=1))
        seen = _sightings(site, radio_map, posterior, knowledge, traffic.take(rows), ap)
        in_view, with_levels, ranged = (seen.take(~np.isnan(seen.errors[kind.number])) for kind in (AOA, RSSI, RANGE))
        spread_m = radio_map.header.fits[ap].range_spread_m
        if (
            spread_m
            and ranged.placed.places >= MIN_PLACES
            and (shift_m := shift_of(ranged.errors[RANGE.number], spread_m, LENIENCY))
        ):
            changes.shifts[ap, RANGE] = shift_m
        is_outvoted = 2 * (len(changes.remounted) + 1) < is_surveyed.sum()
        its = in_view.placed.of_ap(ap, site.aps[ap])
        if _is_remounted(site, ap, its, knowledge.get(ap, Known()), is_outvoted=is_outvoted):
            changes.remounted.add(ap)
        elif with_levels.placed.places < MIN_PLACES:
            continue
        elif ap not in knowledge and (position := _moved_to(site, ap, with_levels, radio_map)):
            changes.remounted.add(ap)
            changes.found_at[ap] = position
        elif abs(shift_db := _shift_db(with_levels)) > _least_shift_db(radio_map.header.fits[ap]):
            changes.shifts[ap, RSSI] = shift_db
    return changes


def _sightings(
    site: Site, radio_map: RadioMap, posterior: Posterior, knowledge: Knowledge, traffic: Traffic, ap: int
) -> _Sightings:
    scans = corrected(site, traffic.scans, gains_of(knowledge))
    estimates, is_its = posterior.estimate(scans, hints_for(traffic, site)), scans.ap == ap
    errors, is_found = np.full((len(KINDS), len(scans)), np.nan), estimates.rows["found"]
    errors[scans.kind[is_its], scans.owner[is_its]] = estimates.residuals["error"][is_its]
    placed = placed_at(site, estimates, radio_map, traffic, Survey.empty())
    return _Sightings(placed, errors[:, is_found], estimates.rows["offset_db"][is_found])


def _is_remounted(site: Site, ap: int, placed: Placed, known: Known, *, is_outvoted: bool) -> bool:
    """It `is_outvoted` while most APs are as they were surveyed."""
    if not known.bearing or placed.places < MIN_PLACES:
        return False
    width_deg = max(WIDTH_SPREADS * known.bearing.spread_deg, LEAST_WIDTH_DEG)

    def fit_of(mounting: Mounting) -> float:
        return float(np.average(agreements(site, ap, placed, mounting, width_deg), weights=placed.weight))

    if (as_surveyed := fit_of(Mounting(known.bearing, known.gains))) > UNCHANGED:
        return False
    if as_surveyed < REFUTED and is_outvoted:
        return True
    anew = mounting_of(site, ap, placed)
    if not anew.bearing:
        return False
    bearing = fit_bias(anew.bearing, *angles_under(site, ap, placed, anew.gains), placed.weight).bearing
    return fit_of(anew._replace(bearing=bearing)) > max(BETTER * as_surveyed, as_surveyed + BETTER_BY)


def _shift_db(seen: _Sightings) -> float:
    """The weighted median."""
    order = np.argsort(error_db := seen.errors[RSSI.number])
    passed = seen.placed.weight[order].cumsum()
    return float(np.interp(passed[-1] / 2, passed, error_db[order]))


def _least_shift_db(fit: ApFit) -> float:
    """A small survey's level is itself in doubt."""
    return max(LEAST_GAIN_DB, GAIN_DOUBTS * (fit.rssi_spread_db or 0.0) / math.sqrt(fit.places))


def _moved_to(site: Site, ap: int, seen: _Sightings, radio_map: RadioMap) -> Position | None:
    """Where plain path loss explains its RSSI clearly better than its survey does. If that is near, the config's."""
    if not (position := site.aps[ap].position):
        return None
    placed, header = seen.placed, radio_map.header
    rssi_dbm = placed.scans.value[placed.scans.is_of(RSSI.number) & (placed.scans.ap == ap)] - seen.offset_db
    levels, nowhere = Levels(placed.xy, placed.floor, rssi_dbm, placed.weight), Where(placed.xy[:0], placed.floor[:0])
    source = find_source(levels, nowhere, header.weakest_dbm, header.spacing_m, Building.of(site))
    if (rssi_dbm - source.rssi_dbm(placed.xy, placed.floor)).std() > MOVED_SCATTER * seen.errors[RSSI.number].std():
        return None
    return (source.x, source.y, position[2]) if math.dist((source.x, source.y), position[:2]) > MOVED_M else position
