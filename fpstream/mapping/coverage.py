"""Where an AP hears: its window of the grid, and the chance of being heard in each cell. Both follow path loss."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from fpstream.kinds.kind import Patch
from fpstream.kinds.rssi.path_loss import LearnedLevel, PathLoss
from fpstream.kinds.rssi.trend import RssiTrend
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.places import Places, repeat_weight
from fpstream.model.site import Site
from fpstream.radiomap.cells import Hearing
from fpstream.radiomap.grid import Grid, Window

MIN_RANGE_M = 40.0  # an AP with a position is taken to reach this far until the survey says otherwise,
NEIGHBOURS, PAST_NEIGHBOURS = 4, 1.5  # or well past its neighbours, which were placed to overlap with it
RANGE_STEPS = 32
IN_RANGE_CHANCE = 0.1  # of being heard; where the trend gives less, that range is cut short
MARGIN_SPACINGS = 2.5  # how far past the places that it heard an AP's window reaches

MIN_CHANCE, MAX_CHANCE = 0.005, 0.97  # stray packets get through, and good ones get lost
OWN_FLOOR_CHANCE, NEXT_FLOOR_CHANCE = 0.5, 0.2  # for an AP that the survey never heard: its silence tells little
VOTE_SPACINGS = 0.6  # how far a place's say on whether the AP is heard reaches
TREND_VOTE = 1.5  # the trend's say in that, beside 1 for a sample underfoot

# The edge of hearing is fitted to the places within this many of the heard area's radii, and these spacings more.
EDGE_RADII, EDGE_SPACINGS = 2.0, 4.0
EDGE_PRIOR = np.array([-1.0, 0.25])  # log odds at the weakest level heard, and their growth for each dB
EDGE_PRIOR_SPREAD = np.array([3.0, 0.1])
LEAST_EDGE_SLOPE = 0.05  # a stronger signal is never heard less; the fit also starts here, where it is nearly linear
NEWTON_STEPS = 6
NEWTON_DAMPING = 0.01  # of the curvature, which vanishes where the chance is 0 or 1


class Edge(NamedTuple):
    """The chance of being heard, as a logistic function of the expected RSSI."""

    midpoint_dbm: float
    slope: float

    def chance(self, rssi_dbm: Real) -> Real:
        chance: Real = scipy.special.expit(self.slope * (rssi_dbm - self.midpoint_dbm))
        return chance


@dataclass(frozen=True, slots=True)
class Coverage:
    """Of one AP."""

    places: Places
    path_loss: PathLoss
    heard: Index  # the places that it heard
    heard_share: Real  # of their samples
    edge: Edge | None  # none if it heard no place
    range_m: float  # how far it is taken to reach; 0 with no position
    learned: LearnedLevel | None

    @classmethod
    def fit(cls, places: Places, trend: RssiTrend, heard: Index, range_m: float, weakest_dbm: float) -> Self:
        """`heard` holds the place of each of its readings."""
        path_loss = trend.path_loss
        share = np.bincount(heard, minlength=len(places)) / places.samples
        heard, edge = np.flatnonzero(share), None
        if len(heard):
            distance_m = np.abs(places.xy - (path_loss.x, path_loss.y)).max(axis=1)
            near = distance_m < EDGE_RADII * distance_m[heard].max() + EDGE_SPACINGS * places.spacing_m
            expected_dbm = path_loss.rssi_dbm(places.xy[near], places.floor[near])
            edge = _fit_edge(expected_dbm, share[near], repeat_weight(places.samples[near]), weakest_dbm)
        return cls(places, path_loss, heard, share[heard], edge, range_m, trend.learned)

    def window(self, grid: Grid, *, trusts_edge: bool) -> Window:
        """Around where it was heard, and where its trend says that it will be."""
        source, margin_m = np.array([self.path_loss.x, self.path_loss.y]), MARGIN_SPACINGS * self.places.spacing_m
        points = [self.places.xy[self.heard] - margin_m, self.places.xy[self.heard] + margin_m]
        if self.range_m:
            radii_m = np.linspace(0, self.range_m, RANGE_STEPS)
            if self.edge and trusts_edge:
                rssi_dbm = self.path_loss.rssi_dbm(source + np.outer(radii_m, (1, 0)), self.path_loss.floor)
                radii_m = radii_m[: 1 + int((self.edge.chance(rssi_dbm) > IN_RANGE_CHANCE).sum())]
            points += [source - radii_m[-1], source + radii_m[-1]]
        corners = np.vstack(points)
        return grid.window(corners.min(axis=0), corners.max(axis=0))

    def floor_indices(self, grid: Grid) -> list[int]:
        """Its own storey and those on which it was heard, and the storeys next to them."""
        floors = np.unique(np.append(self.places.floor[self.heard], self.path_loss.floor))
        return np.flatnonzero(
            self.path_loss.building.decks(np.array(grid.floors)[:, None], floors).min(axis=1) <= 1
        ).tolist()

    def hearing(self, grid: Grid, window: Window, patch: Patch, rssi_dbm: Real, all_votes: Real) -> Records:
        """(ni, nj) of Hearing. `all_votes` is `votes` over the window, as if every sample had been heard."""
        guess = OWN_FLOOR_CHANCE if patch.is_in_view else NEXT_FLOOR_CHANCE
        chance = unsurveyed = self.learned.chance(rssi_dbm) if self.learned else np.full(window.shape, guess)
        if self.edge:
            here = self.places.floor[self.heard] == patch.floor
            heard = votes(grid, window, self.places, self.heard[here], self.heard_share[here]) if here.any() else 0.0
            chance = (heard + TREND_VOTE * self.edge.chance(rssi_dbm)) / (all_votes + TREND_VOTE)
            chance += patch.unvisited * (unsurveyed - chance)
        chance = chance.clip(MIN_CHANCE, MAX_CHANCE)
        hearing = Hearing.zeros(window.shape)
        hearing["log_heard"] = np.log(chance)
        hearing["log_silent"] = np.log1p(-chance)
        return hearing


def votes(grid: Grid, window: Window, places: Places, place: Index, share: Real | float = 1.0) -> Real:
    """The say that some places have in each cell."""
    weight = share * repeat_weight(places.samples[place])
    return grid.spread(window, places.xy[place], weight, VOTE_SPACINGS * places.spacing_m)


def assumed_ranges_m(site: Site) -> Real:
    """(APs,), with 0 for those that have no position."""
    ranges_m = np.zeros(len(site.aps))
    if mounts := [ap.position[:2] for ap in site.aps if ap.position]:
        gaps_m, _ = scipy.spatial.KDTree(mounts).query(mounts, [min(1 + NEIGHBOURS, len(mounts))])
        ranges_m[[bool(ap.position) for ap in site.aps]] = np.maximum(PAST_NEIGHBOURS * gaps_m.ravel(), MIN_RANGE_M)
    return ranges_m


def _fit_edge(expected_dbm: Real, heard_share: Real, weight: Real, weakest_dbm: float) -> Edge:
    """Logistic regression with a Gaussian prior, by Newton's method: θ ← θ + (Aᵀ W A + Λ)⁻¹ ∇."""
    design = np.column_stack([np.ones_like(expected_dbm), expected_dbm - weakest_dbm])
    firmness = np.diag(1 / EDGE_PRIOR_SPREAD**2)
    theta = np.array([0.0, LEAST_EDGE_SLOPE])
    for _ in range(NEWTON_STEPS):
        chance = scipy.special.expit(design @ theta)
        curvature = (design.T * (weight * (chance * (1 - chance) + NEWTON_DAMPING))) @ design + firmness
        gradient = design.T @ (weight * (heard_share - chance)) + firmness @ (EDGE_PRIOR - theta)
        theta = theta + np.linalg.solve(curvature, gradient)
    log_odds, slope = theta.tolist()
    slope = max(slope, LEAST_EDGE_SLOPE)
    return Edge(weakest_dbm - log_odds / slope, slope)
