"""Gathers the rows of a table that has one for each reading into scans."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fpstream.model.maths import group_means
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Scans, Survey

SAME_PLACE_M = 1.0  # a walker's readings of one scan lie this close to the first
ROUND_SHARE = 0.9  # of the usual time between two readings of one AP, that a scan lasts at most


@dataclass(slots=True)
class _Open:
    """A scan that is being filled."""

    number: int
    t: float
    xy: list[float]
    aps: set[int] = field(default_factory=set)


def scan_numbers(rows: Survey, devices: Sequence[str], t: Real | None) -> Index:
    """For each row. A device's scan ends when an AP comes again, its round is over, or the device is elsewhere."""
    aps = np.full(len(rows), -1)
    aps[rows.scans.owner] = rows.scans.ap
    heights_m = np.nan_to_num(rows.heights_m).round(1)
    whose = list(zip(devices, rows.sessions, rows.floor.tolist(), heights_m.tolist(), strict=True))
    xy = np.nan_to_num(rows.xy).tolist()
    order = _by_place(rows, whose, aps) if t is None else np.argsort(t, kind="stable").tolist()
    times = [0.0] * len(rows) if t is None else t.tolist()
    longest = ROUND_SHARE * _usual_gap(order, whose, aps, times)

    numbers, count, filling = np.empty(len(rows), int), 0, dict[Hashable, _Open]()
    for row, ap in zip(order, aps[order].tolist(), strict=True):
        scan = filling.get(whose[row])
        if not scan or ap in scan.aps or times[row] - scan.t > longest or math.dist(xy[row], scan.xy) >= SAME_PLACE_M:
            scan = filling[whose[row]] = _Open(count, times[row], xy[row])
            count += 1
        if ap >= 0:
            scan.aps.add(ap)
        numbers[row] = scan.number
    return numbers


def pivoted(rows: Survey, numbers: Index, first: Index) -> Survey:
    """Each scan lies at the mean of its rows' places, and has the labels of the `first`."""
    scans = Scans.sorted_from(len(first), numbers[rows.scans.owner], rows.scans.observations)
    labelled = rows.take(first)
    xy = labelled.xy + group_means(numbers, rows.xy - labelled.xy[numbers]) if len(first) else labelled.xy
    return replace(labelled, xy=xy, scans=scans)


def _by_place(rows: Survey, whose: Sequence[Hashable], aps: Index) -> list[int]:
    """With no time, a place's first reading of each AP goes before any second, however the file is sorted."""
    if np.isnan(rows.xy).any():
        return list(range(len(rows)))
    places, seen, keys = dict[Hashable, int](), Counter[tuple[int, int]](), []
    for owner, xy, ap in zip(whose, rows.xy.tolist(), aps.tolist(), strict=True):
        place = places.setdefault((owner, *xy), len(places))
        seen[place, ap] += 1
        keys.append((place, seen[place, ap]))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _usual_gap(order: list[int], whose: Sequence[Hashable], aps: Index, times: list[float]) -> float:
    by_link = defaultdict(list)
    for row, ap in zip(order, aps[order].tolist(), strict=True):
        by_link[whose[row], ap].append(times[row])
    gaps = np.concatenate([[], *map(np.diff, by_link.values())])
    return float(np.median(gaps)) if len(gaps) else np.inf
