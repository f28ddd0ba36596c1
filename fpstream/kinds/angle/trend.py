"""One AP's trend of one angle: the direct path, how often it is the one measured, and the echoes otherwise."""

from dataclasses import dataclass

import numpy as np
import scipy
from msgspec.structs import replace

from fpstream.kinds.angle import echoes
from fpstream.kinds.angle.bearing import DIRECT_SPREADS, UNSURVEYED_DEG, Bearing, LearnedAngle, fit_bias
from fpstream.kinds.kind import ApFit, ApSurvey, Measured, Mount, Patch, Residuals
from fpstream.kinds.own_sd import Rescaling, fit_rescaling
from fpstream.kinds.paths import Path, planes
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.maths import repeat_squares, shrunk_variance, wrap_deg
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.places import MIN_REPEATS, Places, repeat_weight

STRAY_DENSITY = 1 / 240  # for each degree: between an even spread over a line array's 180° and over a full turn
FIT_SAMPLES = 3000  # more do not improve five bias terms
FITTED_TERMS = 3  # about how many of those the data decide, which makes the residuals look smaller than they are
LEAST_SPREAD_DEG = 0.01  # exact, simulated angles must not give a variance of zero
ECHO_SLACK_DEG = 3.0  # an echo scatters more than the direct path, off a rough wall

UNSURVEYED_DIRECT_SHARE = 0.8  # on the AP's own storey; on another, there is no direct path
PRIOR_PLACES = 3  # how many places that share counts as
NEIGHBOURS = 8  # places that have a say on a cell's paths: as many as surround one on a grid
VOTE_SPACINGS = 0.9  # how far that say reaches
USUAL_VOTE = 0.1  # the say of the AP's habit over the whole floor, beside 1 for a place underfoot
ECHO_STEADINESS = 0.8  # the chance that an echo seen nearby is seen again
STRAY_SHARE = 0.03  # of angles that belong to no path, wherever the device is
UNPOSED_RANGE_SPACINGS = 3.0  # how far away an AP with no known pose is taken to be


@dataclass(frozen=True, slots=True)
class AngleTrend:
    """Arrays have an entry for each place that the AP measured this angle from."""

    survey: ApSurvey
    bearing: Bearing | None  # none if the angles fit no pose: then all of them count as echoes
    places: Places
    place: Index
    direct_share: Real
    echo_deg: Real  # the commonest other angle
    echo_share: Real
    residuals: Residuals  # of the direct path, in degrees at broadside
    is_sine: bool
    prior_share: float | None  # of the direct path, in the traffic
    rescaling: Rescaling | None

    def paths(self, patch: Patch) -> Records:
        """The direct path, then the echoes. What their weights leave of 1 is the chance of a stray."""
        here = np.flatnonzero(self.places.floor[self.place] == patch.floor)
        direct = self._direct_path(patch, here).ravel()
        others = echoes.no_echoes(len(direct))
        if len(here):
            xy, place_xy = patch.xy.reshape(-1, 2), self.places.xy[self.place]
            ranks = range(1, min(NEIGHBOURS, len(here)) + 1)
            distance_m, nearest = scipy.spatial.KDTree(place_xy[here]).query(xy, ranks)
            nearest = here[nearest]
            vote = 1 / (1 + (distance_m / (VOTE_SPACINGS * self.places.spacing_m)) ** 2) ** 2
            total = vote.sum(axis=1) + USUAL_VOTE
            direct["weight"] = ((vote * self.direct_share[nearest]).sum(axis=1) + USUAL_VOTE * direct["weight"]) / total
            for_echoes = ECHO_STEADINESS * vote * self.echo_share[nearest] / total[:, None]
            others = self._echoes(
                xy, echoes.Nearby(place_xy[nearest] - xy[:, None], self.echo_deg[nearest], for_echoes)
            )
        paths = Path.zeros((len(direct), 1 + echoes.ECHOES))
        paths[:, 0] = direct
        paths[:, 1:] = others
        paths["weight"] *= 1 - STRAY_SHARE
        return paths.reshape(*patch.residual.shape, -1)

    def noise(self, of_residuals: float) -> float:
        return of_residuals

    def describe(self, fit: ApFit, variance: float) -> ApFit:
        if self.bearing:
            fit = fit.with_rescaling("elevation" if self.bearing.is_elevation else "aoa", self.rescaling)
        if not self.bearing or self.bearing.is_elevation or not (len(self.place) or self.prior_share):
            return fit
        pose = self.bearing.pose
        may_face_away = (
            self.is_sine and not self.survey.ap.position
        )  # seen from behind, a sound line array looks mirrored
        return replace(
            fit,
            mount=Mount((pose.x, pose.y, pose.height_m), self.bearing.heading_deg, pose.tilt_deg, pose.roll_deg),
            mirrored=self.bearing.sign < 0 and not may_face_away,
            angle_spread_deg=round(self.bearing.spread_deg, 2),
            direct_share=round(self.prior_share or float(self.direct_share.mean()), 2),
        )

    def _direct_path(self, patch: Patch, here: Index) -> Records:
        """(ni, nj), weighted by the AP's habit over the whole floor."""
        if not (bearing := self.bearing):
            paths = Path.zeros(patch.residual.shape)
            paths["variance"] = 1
            return paths
        points = self.survey.points(patch.xy, patch.floor)
        trend_deg = bearing.angle_deg(points)
        stretch = bearing.stretch(trend_deg)
        variance = patch.variance * stretch**2
        if bearing.is_elevation or bearing.pose.is_line:  # these depend on the device's height
            raised = bearing._replace(pose=bearing.pose._replace(height_m=bearing.pose.height_m + HEIGHT_SPREAD_M))
            variance += wrap_deg(raised.angle_deg(points) - trend_deg) ** 2
        paths = planes(wrap_deg(trend_deg + patch.residual * stretch), variance, patch.cell_m, period=360.0)
        prior_share = (self.prior_share or UNSURVEYED_DIRECT_SHARE) if patch.is_in_view else 0.0
        paths["weight"] = (self.direct_share[here].sum() + PRIOR_PLACES * prior_share) / (len(here) + PRIOR_PLACES)
        return paths

    def _echoes(self, xy: Real, nearby: echoes.Nearby) -> Records:
        if not self.bearing:
            range_m = np.full(len(xy), UNPOSED_RANGE_SPACINGS * self.places.spacing_m)
            return echoes.echo_paths(nearby, range_m, UNSURVEYED_DEG**2)
        range_m = np.hypot(xy[:, 0] - self.bearing.pose.x, xy[:, 1] - self.bearing.pose.y)
        noise = 2 * (self.residuals.variance + self.residuals.noise)  # the place's own, and the reading's
        return echoes.echo_paths(nearby, range_m, noise)


def fit_aoa(survey: ApSurvey, places: Places) -> AngleTrend | None:
    """None for an AP with neither a heading nor angles to learn from."""
    measured, learned = survey.measured["aoa"], survey.learned.get("aoa")
    if not len(measured.place) and not learned and survey.ap.heading_deg is None:
        return None
    configured = None if survey.ap.heading_deg is None else Bearing(survey.pose)
    return _fit(survey, places, measured, learned, configured)


def fit_elevation(survey: ApSurvey, places: Places, aoa: AngleTrend) -> AngleTrend | None:
    """From the pose that the `aoa` gave. None for a line array, and for an AP that the survey shows to send none."""
    measured, learned = survey.measured["elevation"], survey.learned.get("elevation")
    is_seen = len(survey.heard) or ("aoa" in survey.learned and survey.has_traffic)
    if survey.pose.is_line or (is_seen and not len(measured.place) and not learned):
        return None
    return _fit(
        survey, places, measured, learned, Bearing(aoa.bearing.pose, is_elevation=True) if aoa.bearing else None
    )


def _fit(
    survey: ApSurvey, places: Places, measured: Measured, learned: LearnedAngle | None, otherwise: Bearing | None
) -> AngleTrend:
    """Fit the bias, unless traffic has shown it, and sort each place's angles into the direct path's and an echo's."""
    bearing = learned.bearing if learned else otherwise
    angle_deg, xy = measured.value, survey.points(places.xy, places.floor)[measured.place]
    place, member, counts = np.unique(measured.place, return_inverse=True, return_counts=True)
    in_view = np.flatnonzero(survey.in_view(places.floor[measured.place]))
    residual_deg, is_direct = np.zeros(len(angle_deg)), np.zeros(len(angle_deg), bool)
    rescaling = None
    if bearing and len(in_view):
        some = np.random.default_rng(0).permutation(in_view)[:FIT_SAMPLES]
        weight = repeat_weight(counts)[member[some]] / np.bincount(member[some])[member[some]]
        if not (learned and survey.has_traffic):
            bearing = fit_bias(bearing, xy[some], angle_deg[some], weight).bearing
        residual_deg[in_view], is_direct[in_view] = bearing.split(xy[in_view], angle_deg[in_view])
        if measured.own_variance.any():
            error_deg = wrap_deg(angle_deg - bearing.angle_deg(xy))
            rescaling = fit_rescaling(error_deg[in_view], measured.own_variance[in_view], STRAY_DENSITY)
    spread_deg = bearing.spread_deg if bearing else UNSURVEYED_DEG

    directs = np.bincount(member, is_direct, len(place))
    mean_deg = np.bincount(member, residual_deg * is_direct, len(place)) / np.maximum(directs, 1)
    repeats = repeat_squares((residual_deg - mean_deg[member])[is_direct], directs[member][is_direct])
    seen = directs > 0
    squares = mean_deg[seen] ** 2 * (1 + FITTED_TERMS / max(seen.sum(), 1))
    residuals = Residuals(
        place=place[seen],
        value=mean_deg[seen],
        weight=repeat_weight(directs[seen]),
        variance=max(shrunk_variance(squares, spread_deg**2), LEAST_SPREAD_DEG**2),
        noise=float(repeats.mean()) if len(repeats) >= MIN_REPEATS else 0.0,
    )

    echo_deg = echoes.commonest_deg(member[~is_direct], angle_deg[~is_direct], len(place))
    from_echo_deg = np.abs(wrap_deg(angle_deg - echo_deg[member]))
    is_echo = ~is_direct & (from_echo_deg < DIRECT_SPREADS * spread_deg + ECHO_SLACK_DEG)
    return AngleTrend(
        survey=survey,
        bearing=bearing,
        places=places,
        place=place,
        direct_share=directs / counts,
        echo_deg=echo_deg,
        echo_share=np.bincount(member, is_echo, len(place)) / counts,
        residuals=residuals,
        is_sine=survey.pose.is_line,
        prior_share=learned.direct_share if learned and (survey.has_traffic or not len(place)) else None,
        rescaling=rescaling,
    )
