"""Scans with positions: those of the survey, and those that traffic is estimated at."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from fpstream.kinds import RSSI
from fpstream.mapping.directions import with_signals
from fpstream.mapping.echoes.explanation import Heard, power
from fpstream.model.antenna import element_positions
from fpstream.model.motion import way_s
from fpstream.model.numeric import Index, Mask, Real
from fpstream.model.observations import Scans, Survey, Traffic
from fpstream.model.places import Places, repeat_weight
from fpstream.model.site import AccessPoint, Array

ESTIMATED = -1  # in place of a fold
SURVEYED_M = 1.6  # from a surveyed place: such a survey leaves nothing between its places
SPOT_M = 1.0
VELOCITY_VARIANCE = 0.2  # of traffic, along one axis
CROWDED = 3.0  # times the usual spot's scans: more count no further, so that a still device cannot bend anything


class Placed(NamedTuple):
    scans: Scans
    xy: Real
    velocity: Real
    floor: Index
    place: Index  # scans of one place share their errors
    weight: Real
    fold: Index  # of the survey's validation, or ESTIMATED
    is_spare: Mask  # it is traffic from where the survey has been, and teaches only the APs that the survey lacks

    @classmethod
    def surveyed(cls, survey: Survey) -> Self:
        places = Places.of(survey.xy, survey.floor)
        place = places.of_sample
        weight = repeat_weight(places.samples) / places.samples
        return cls(
            survey.scans,
            survey.xy,
            np.zeros_like(survey.xy),
            survey.floor,
            place,
            weight[place],
            places.fold[place],
            np.zeros(len(survey), bool),
        )

    @classmethod
    def estimated(cls, traffic: Traffic, xy: Real, floor: Index, survey: Survey) -> Self:
        spots = np.column_stack([np.floor(xy / SPOT_M), floor])
        _, spot, counts = np.unique(spots, axis=0, return_inverse=True, return_counts=True)
        weight = np.minimum(CROWDED * np.median(counts) / counts, 1)[spot.ravel()] if len(xy) else np.empty(0)
        surveyed = scipy.spatial.KDTree(np.column_stack([survey.xy, 2 * SURVEYED_M * survey.floor]))
        is_spare = surveyed.query(np.column_stack([xy, 2 * SURVEYED_M * floor]))[0] < SURVEYED_M
        return cls(
            traffic.scans,
            xy,
            traffic.velocity,
            floor,
            Places.of(xy, floor).of_sample,
            weight,
            np.full(len(xy), ESTIMATED),
            is_spare,
        )

    @property
    def is_estimated(self) -> Mask:
        return np.asarray(self.fold == ESTIMATED)

    @property
    def places(self) -> int:
        return len(np.unique(self.place))

    def teaches(self, rows: Index) -> Mask:
        """Which of the scans that have one AP's readings it is to learn from."""
        return np.asarray(~self.is_spare[rows] | self.is_estimated[rows].all())

    def take(self, rows: Index) -> "Placed":
        columns: list[Any] = [column[rows] for column in self[1:]]
        return Placed(self.scans.take(rows), *columns)

    def joined(self, other: "Placed") -> "Placed":
        other = other._replace(place=other.place + self.place.max(initial=-1) + 1)
        columns = (np.concatenate(pair) for pair in zip(self[1:], other[1:], strict=True))
        return Placed(Scans.joined(self.scans, other.scans), *columns)

    def of_ap(self, number: int, ap: AccessPoint) -> "Placed":
        """That AP's readings alone, each where it was measured, if a direct path is possible from there."""
        rows = np.unique(self.scans.owner[(self.scans.ap == number) & ~np.isnan(self.scans.value)])
        if ap.position:
            rows = rows[self.floor[rows] == ap.floor]
        its = self.take(rows[self.teaches(rows)])
        its = its._replace(scans=its.scans.keep(its.scans.ap == number))
        return its._replace(xy=its.xy - its.ways_m(its.scans.start[:-1]), velocity=np.zeros_like(its.xy))

    def ways_m(self, chosen: Index) -> Real:
        """(chosen, 2) how far the device has come since each of those observations."""
        ways_m: Real = (
            way_s(self.scans.observations["age_s"][chosen])[:, None] * self.velocity[self.scans.owner[chosen]]
        )
        return ways_m

    def at_most(self, count: int) -> "Placed":
        """One scan of every place before a second of any, in their order. The places keep their weight."""
        if len(self.xy) <= count:
            return self
        shuffled = np.random.default_rng(0).permutation(len(self.xy))
        by_place = shuffled[np.argsort(self.place[shuffled], kind="stable")]
        turn = np.empty(len(by_place), int)
        turn[by_place] = np.arange(len(by_place)) - np.searchsorted(self.place[by_place], self.place[by_place])
        kept = self.take(np.sort(shuffled[np.argsort(turn[shuffled], kind="stable")[:count]]))
        share = np.bincount(kept.place)[kept.place] / np.bincount(self.place)[kept.place]
        return kept._replace(weight=np.minimum(kept.weight / share, 1))

    def loudness(self, number: int, ap: AccessPoint) -> Real:
        """(N,) from 0 to 1: the rank of each scan's RSSI of that AP, for its distance. 1 where there is none."""
        scans, loudness = self.scans, np.ones(len(self.xy))
        chosen = scans.is_of(RSSI.number) & (scans.ap == number)
        rows = scans.owner[chosen]
        distance_db = 10 * np.log10(((self.xy[rows] - ap.position[:2]) ** 2).sum(axis=1) + 1) if ap.position else 0.0
        loudness[rows] = ((scans.value[chosen] + distance_db).argsort().argsort() + 1) / max(len(rows), 1)
        return loudness

    def with_signals(self, number: int) -> "Placed":
        return self.take(self.scans.owner[with_signals(self.scans, number)])

    def heard(self, number: int, array: Array) -> Heard:
        """Each of the scans must have a signal of that AP."""
        elements = element_positions(array)
        signals = self.scans.signals_of(with_signals(self.scans, number), len(elements))
        total = power(signals).sum(axis=(1, 2))
        place = np.unique(self.place, return_inverse=True)[1]
        return Heard(elements, self.xy, place, self.weight, signals / np.sqrt(total)[:, None, None], 1 / total)
