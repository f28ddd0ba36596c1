"""How far to believe what traffic has taught, which there is no survey to check against.

Its spreads were learned by predicting each AP's reading from the others', so its posterior is about right. But what
all the APs agree on, traffic cannot show to be wrong.
"""

import math
from collections import defaultdict

import numpy as np
import scipy
from msgspec.structs import replace

from fpstream.estimators.ellipse import ODD_MISFITS
from fpstream.estimators.posterior import Posterior
from fpstream.kinds import AOA
from fpstream.mapping.calibration.mounting import FAR_M
from fpstream.mapping.calibration.placed import SURVEYED_M
from fpstream.mapping.directions import corrected
from fpstream.mapping.knowledge import Knowledge, gains_of
from fpstream.mapping.traffic.rounds import AS_MODELLED, hints_for
from fpstream.mapping.validation import LEAST_MISFIT
from fpstream.model.matrix import CHI2_95, Vector, mahalanobis2, plus, symmetric_of, trace
from fpstream.model.numeric import Real, Records
from fpstream.model.observations import Scans, Traffic
from fpstream.model.site import Site
from fpstream.radiomap.header import Trust
from fpstream.radiomap.map import RadioMap

SCANS = 600
BEND = 0.7  # of a fix's usual spread: how far the map is bent by all that its few numbers cannot follow
OWN_ANGLES_COV_SCALE = 1.6  # APs that give their own angles have smooth biases, and may smooth over time too
LOST_QUANTILE, MOST_LOST_MISFIT = 0.99, 5.0  # nearly all traffic is on the map, but passers-by must not set the limit
HALVES_SCALE = 1.3  # what two halves need where the whole needs no scale, since each has more look-alike places
ECHO_SCALES = 1.0, 8.0
SHRUNK = 0.6  # of an AP's true error, that the fit shows under its prior
FEW_FREEDOMS = 3.0  # a variance from so few may by chance be half the true one
FRAME_TERMS = 4  # a shift, a turn and a scale


def trust_of(
    site: Site, radio_map: RadioMap, knowledge: Knowledge, traffic: Traffic, validated: Trust | None, surveyed_xy: Real
) -> Trust:
    """Where a survey has `validated` the map, this only adds to that for the places and APs that it lacks."""
    some = traffic.take(np.random.default_rng(0).permutation(len(traffic.scans))[:SCANS])
    scans = corrected(site, some.scans, gains_of(knowledge))

    def estimates(trust: Trust) -> Records:
        rows = Posterior(radio_map.with_header(trust=trust)).estimate(scans, hints_for(some, site)).rows
        return rows.compress(rows["found"])

    if not len(misfits := estimates(replace(AS_MODELLED, echo_weight=0.0))["misfit"]):
        return validated or Trust()
    refined = estimates(AS_MODELLED)
    bend_m = BEND * math.sqrt(np.median(trace(symmetric_of(refined["spread"]))) / 2)
    if validated:
        gap_m, _ = scipy.spatial.KDTree(surveyed_xy).query(np.column_stack([refined["x_m"], refined["y_m"]]))
        beyond_m = bend_m * math.sqrt(np.mean(gap_m > SURVEYED_M))
        return replace(validated, frame_m=max(beyond_m, _unsurveyed_aps_m(radio_map, knowledge, bend_m)))
    typical_misfit = max(float(np.median(misfits)), LEAST_MISFIT)
    return replace(
        AS_MODELLED,
        cov_scale=_cov_scale(scans, misfits / typical_misfit),
        echo_scale=_echo_scale(radio_map, scans, hints_for(some, site)),
        typical_misfit=typical_misfit,
        lost_misfit=float(np.clip(np.quantile(misfits, LOST_QUANTILE), Trust().lost_misfit, MOST_LOST_MISFIT)),
        frame_m=math.hypot(_frame_m(site, knowledge), bend_m),
    )


def _unsurveyed_aps_m(radio_map: RadioMap, knowledge: Knowledge, bend_m: float) -> float:
    """An AP that traffic alone has taught is in no held-out sample, so the survey cannot vouch for its share."""
    fits = radio_map.header.fits
    unsurveyed = [known for ap, known in knowledge.items() if known.traffic and not fits[ap].places]
    return math.sqrt(sum(bend_m**2 + known.bend_m**2 for known in unsurveyed) / len(fits))


def _cov_scale(scans: Scans, relative_misfits: Real) -> float:
    """An ellipse grows with its misfit. With RSSI alone that is mostly noise, so the mean growth is taken out."""
    is_angle = scans.is_of(AOA.number)
    if not is_angle.any():
        return float(1 / relative_misfits.clip(1, ODD_MISFITS).mean())
    has_own_angles = (scans.observations["signal_size"][is_angle] == 0).any()
    return OWN_ANGLES_COV_SCALE if has_own_angles else AS_MODELLED.cov_scale


def _echo_scale(radio_map: RadioMap, scans: Scans, hints: Records) -> float:
    """Each half of the APs locates each scan. If the two are often far apart, the ellipses are too small."""
    if not len(radio_map.echoes.images):
        return AS_MODELLED.echo_scale
    posterior, halves = Posterior(radio_map.with_header(trust=AS_MODELLED)), []
    is_even = np.arange(len(radio_map.header.ap_ids)) % 2 == 0
    for is_used in (is_even, ~is_even):
        posterior.use_aps(is_used, is_used[:, None])
        halves.append(posterior.estimate(scans, hints))
    one, other = halves
    if not (both := one.rows["found"] & other.rows["found"]).any():
        return AS_MODELLED.echo_scale
    cov = plus(symmetric_of(one.rows["cov"][both]), symmetric_of(other.rows["cov"][both]))
    apart = Vector(*(one.xy - other.xy)[both].T)
    needed = np.quantile(mahalanobis2(apart, cov), 0.95) / CHI2_95
    return float(np.clip(needed / HALVES_SCALE, *ECHO_SCALES))


def _frame_m(site: Site, knowledge: Knowledge) -> float:
    """How far the whole site may be off, along each axis."""
    told_m = [ap.position_sd_m or 0.0 for ap in site.aps if ap.position]
    bends_m = [known.bend_m for known in knowledge.values()]
    return max([_taping_m(site, knowledge), float(np.median(told_m or [0.0])), *bends_m])


def _taping_m(site: Site, knowledge: Knowledge) -> float:
    """How far the fit moved the APs shows how well they were taped. Each floor's frame has the mean of those errors."""
    moves_m: dict[int, list[float]] = defaultdict(list)
    for number, known in knowledge.items():
        ap = site.aps[number]
        if known.bearing and ap.position and (move_m := math.dist(known.bearing.pose[:2], ap.position[:2])) < FAR_M:
            moves_m[ap.floor].append(move_m)
    coordinates = 2 * sum(map(len, moves_m.values()))
    in_frames = sum(min(FRAME_TERMS, 2 * len(its)) for its in moves_m.values())
    if not (freedom := coordinates - in_frames):
        return 0.0
    variance_m2 = sum(move_m**2 for its in moves_m.values() for move_m in its) / freedom
    variance_m2 *= 1 + FEW_FREEDOMS / freedom
    return math.sqrt(variance_m2 * in_frames / coordinates) / SHRUNK
