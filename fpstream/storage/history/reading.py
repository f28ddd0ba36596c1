"""Answers from history. It needs no daemon, and holds up none for longer than one file takes to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

from fpstream.config.schema import Config
from fpstream.model.past import BEAT_S, LONGEST_SILENCE_S, SITE, Dwell, Extent, Occupancy, PastFix
from fpstream.pipeline.roster import Roster
from fpstream.storage.history.files import Segment, folder_of, in_ms, segments

FRESH_S = 30.0  # a fix answers for this long after its stay, which may not be on disk yet
LOOKS_BACK_S = BEAT_S + FRESH_S, BEAT_S + LONGEST_SILENCE_S
_COLUMNS = "device, x, y, floor, z, z_sd, r95, xx, xy, yy, zones"
_ITS = "(:device IS NULL OR device = :device)"

_decode_zones = msgspec.json.Decoder(tuple[str, ...]).decode
T = TypeVar("T", PastFix, Dwell)


class Past:
    """The history that is on disk when this is made."""

    def __init__(self, config: Config) -> None:
        self._segments = segments(folder_of(config.storage.dir))
        self._roster = Roster(config.pipeline)

    def extent(self) -> Extent:
        def edge(which: str, ordered: Sequence[Segment]) -> float | None:
            times_ms = (t for segment in ordered for (t,) in _read(segment, f"SELECT {which}(t) FROM fixes", {}))
            return next((t / 1000 for t in times_ms if t), None)

        return Extent(edge("min", self._segments), edge("max", self._segments[::-1]))

    def where(self, at: float, device: str | None = None) -> list[PastFix]:
        """The last fix by then of each device that was on the site, or of that one."""
        query = f"SELECT device FROM stays WHERE zone = '{SITE}' AND until >= :from AND since <= :to AND {_ITS}"
        present = {name for (name,) in self._rows(query, at - FRESH_S, at, device=device)}
        found: dict[str, PastFix] = {}
        for back_s in LOOKS_BACK_S:
            if present - found.keys():
                found = self._last_fixes(at - back_s, at, device)
        return [found[name] for name in sorted(present & found.keys())]

    def last_seen(self, device: str, before: float) -> PastFix | None:
        """However long before. Its time is that of the stay's end, since a still device has few fixes stored."""
        query = "SELECT max(until) FROM stays WHERE device = :device AND since <= :to"
        for segment in reversed(self._segments):
            for (until,) in _read(segment, query, {"device": device, "to": in_ms(before)}):
                if until and (fixes := self.where(min(before, (until + 0.5) / 1000), device)):
                    return msgspec.structs.replace(fixes[0], t=min(before, until / 1000))
        return None

    def track(self, device: str, start: float, end: float) -> Iterator[PastFix]:
        query = f"SELECT t, {_COLUMNS} FROM fixes WHERE t BETWEEN :from AND :to AND device = :device"
        return map(self._fix_of, self._rows(query, start, end, device=device))

    def dwell(self, start: float, end: float, device: str | None = None, zone: str | None = None) -> list[Dwell]:
        query = (
            "SELECT device, zone, max(since, :from), min(until, :to) FROM stays"
            f" WHERE until >= :from AND since <= :to AND {_ITS} AND (:zone IS NULL OR zone = :zone)"
        )
        spans = sorted(self._rows(query, start, end, device=device, zone=zone))
        return [self._labelled(_dwell_of(name, area, its)) for (name, area), its in groupby(spans, itemgetter(0, 1))]

    def occupancy(self, start: float, end: float, floor: int, cell_m: float) -> Occupancy:
        query = (
            "SELECT (x + :shift) / :cell AS i, (y + :shift) / :cell AS j,"
            " sum(min(t + stands_for, :to) - max(t, :start)) FROM fixes"
            " WHERE t BETWEEN :from AND :to AND t + stands_for > :start AND floor = :floor GROUP BY i, j"
        )
        cell = round(1000 * cell_m)
        shift = cell << 32  # SQLite divides towards zero
        spent = Counter[tuple[int, int]]()
        rows = self._rows(
            query, start - max(LOOKS_BACK_S), end, start=in_ms(start), floor=floor, cell=cell, shift=shift
        )
        for i, j, spent_ms in rows:
            spent[i * cell - shift, j * cell - shift] += spent_ms
        return Occupancy(cell / 1000, [(x / 1000, y / 1000, ms / 1000) for (x, y), ms in sorted(spent.items()) if ms])

    def _last_fixes(self, start: float, end: float, device: str | None) -> dict[str, PastFix]:
        query = f"SELECT max(t), {_COLUMNS} FROM fixes WHERE t BETWEEN :from AND :to AND {_ITS} GROUP BY device"
        return {fix.device: fix for fix in map(self._fix_of, sorted(self._rows(query, start, end, device=device)))}

    def _rows(self, query: str, start: float, end: float, /, **values: object) -> Iterator[tuple[Any, ...]]:
        first_ms, last_ms = in_ms(start), in_ms(end)
        for segment in self._segments:
            if segment.end_ms > first_ms and segment.start_ms <= last_ms:
                yield from _read(segment, query, values | {"from": first_ms, "to": last_ms})

    def _fix_of(self, row: tuple[Any, ...]) -> PastFix:
        t, device, x, y, floor, z, z_sd, r95, xx, xy, yy, zones = row
        cov = (xx / 1e8, xy / 1e8), (xy / 1e8, yy / 1e8)
        fix = PastFix(
            device, t / 1e3, x / 1e3, y / 1e3, floor, z / 1e3, z_sd / 1e3, r95 / 1e3, cov, _decode_zones(zones)
        )
        return self._labelled(fix)

    def _labelled(self, answer: T) -> T:
        table = self._roster.table_of(answer.device)
        answer.name, answer.kind = table.name, table.kind
        return answer


def _read(segment: Segment, query: str, values: dict[str, object]) -> list[tuple[Any, ...]]:
    with segment.opened() as sql:
        return sql.execute(query, values).fetchall() if sql else []


def _dwell_of(device: str, zone: str, spans: Iterator[tuple[Any, ...]]) -> Dwell:
    """Spans that touch are one visit."""
    visits: list[list[int]] = []
    for _, _, since, until in spans:
        if visits and since <= visits[-1][1]:
            visits[-1][1] = max(visits[-1][1], until)
        else:
            visits.append([since, until])
    lengths_ms = [until - since for since, until in visits]
    return Dwell(
        device=device,
        zone=zone or None,
        visits=len(visits),
        total_s=sum(lengths_ms) / 1000,
        longest_s=max(lengths_ms) / 1000,
        first=visits[0][0] / 1000,
        last=visits[-1][1] / 1000,
    )
