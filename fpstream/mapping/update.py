"""Takes a few new places into a large survey's map by completing it anew, with no calibration and no validation."""

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import KINDS
from fpstream.mapping.build import Calibration, changed_aps, credible_part, finished
from fpstream.mapping.directions import with_gains
from fpstream.mapping.heights import at_one_height
from fpstream.mapping.knowledge import gains_of
from fpstream.mapping.learning import Learned
from fpstream.mapping.next_places import next_places
from fpstream.mapping.sessions import contradicting_sessions
from fpstream.model.observations import Scans, Survey
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.map import RadioMap

MOST_GROWTH = 1.05  # of the samples and of the places, since they were calibrated on
MOST_NEW_PLACES = 9  # fewer than it takes to show that an AP was mounted anew
LEAST_READINGS = 50  # of a kind from an AP, for a few more to change nothing in its calibration


def update(site: Site, survey: Survey, previous: RadioMap, calibration: Calibration) -> RadioMap | None:
    """None where only a whole build will do. The survey has its angles, and begins with that of `previous`."""
    before = previous.header
    if before.quality.left_out or changed_aps(previous) or survey.tone_spacings_hz:
        return None
    if not _is_much_the_same(survey, before.samples, calibration) or len(credible_part(site, survey)) < len(survey):
        return None
    site, levelled = at_one_height(site, survey)
    levelled = with_gains(site, levelled, gains_of(calibration.taught.knowledge))
    new = levelled.take(np.arange(before.samples, len(survey)))
    if site.device_height_m != before.heights.plane_m or contradicting_sessions(previous, new):
        return None
    radio_map, _ = calibration.taught.map_of(site, levelled, calibration.tunings)
    learned = Learned(site, levelled, None, calibration.taught, set())
    radio_map = finished(site, learned, radio_map, before.trust, before.traffic)
    radio_map.validate()
    quality = replace(before.quality, next_places=next_places(site, radio_map, levelled))
    return radio_map.with_header(quality=quality, held_out_m=before.held_out_m)


def _is_much_the_same(survey: Survey, known: int, calibration: Calibration) -> bool:
    """`known` samples are in the previous map."""
    if not known < len(survey) <= MOST_GROWTH * calibration.samples:
        return False
    most_places = min(MOST_GROWTH * calibration.places, calibration.places + MOST_NEW_PLACES)
    has_new_floor = not np.isin(survey.floor[known:], survey.floor[:known]).all()
    if has_new_floor or len(Places.of(survey.xy, survey.floor)) > most_places:
        return False
    return _are_familiar(survey.scans, survey.scans.start[known])


def _are_familiar(scans: Scans, first_new: int) -> bool:
    source = scans.ap * len(KINDS) + scans.kind
    counts = np.bincount(source[:first_new], minlength=source.max() + 1)
    return bool((counts[source[first_new:]] >= LEAST_READINGS).all())
