"""Adds to history, and keeps it within its bounds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from fpstream.model.errors import StoreError
from fpstream.model.past import Entries, Kept, Span
from fpstream.storage.history.erasure import without_erased
from fpstream.storage.history.files import HOUR_MS, DamagedError, Segment, in_ms, segments

CHUNK = 1000  # rows a statement: the interpreter is held only while they are encoded

# Rows go in as JSON. With `executemany`, each would wait its turn for the interpreter behind the hot loop.
_ADD_FIXES = """
    INSERT INTO fixes SELECT
        CAST(1e3 * json_extract(value, '$[0].t') AS INTEGER),
        json_extract(value, '$[0].device'),
        round(1e3 * json_extract(value, '$[0].x')),
        round(1e3 * json_extract(value, '$[0].y')),
        json_extract(value, '$[0].floor'),
        round(1e3 * json_extract(value, '$[0].z')),
        round(1e3 * json_extract(value, '$[0].z_sd')),
        round(1e3 * json_extract(value, '$[0].r95_m')),
        round(1e8 * json_extract(value, '$[0].cov[0][0]')),
        round(1e8 * json_extract(value, '$[0].cov[0][1]')),
        round(1e8 * json_extract(value, '$[0].cov[1][1]')),
        json_extract(value, '$[0].zones'),
        round(1e3 * json_extract(value, '$[1]'))
    FROM json_each(?) WHERE true
    ON CONFLICT (t, device) DO UPDATE SET stands_for = max(stands_for, excluded.stands_for)
"""
# A span that touches a stored one lengthens it.
_ADD_SPANS = """
    WITH new (device, zone, since, until) AS (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
            json_extract(value, '$[3]') FROM json_each(?)
    )
    INSERT INTO stays SELECT device, zone, ifnull((
        SELECT min(since) FROM stays
        WHERE device = new.device AND zone = new.zone AND since <= new.since AND until >= new.since
    ), since), until FROM new WHERE true
    ON CONFLICT (device, zone, since) DO UPDATE SET until = max(until, excluded.until)
"""


class _Rows(NamedTuple):
    fixes: list[Kept]
    spans: list[tuple[str, str, int, int]]  # as a Span, in milliseconds


def add(folder: Path, entries: Entries) -> None:
    """Adding the same again changes nothing, so what has failed may be tried anew. A damaged hour stops no other."""
    damage = None
    with without_erased(folder, entries) as allowed:
        for hour, rows in sorted(_by_hour(allowed).items()):
            try:
                _add_to(Segment.at(folder, hour), rows)
            except DamagedError as error:
                damage = error
    if damage:
        raise damage


def _by_hour(entries: Entries) -> dict[int, _Rows]:
    hours: dict[int, _Rows] = defaultdict(lambda: _Rows([], []))
    for kept in entries.fixes:
        hours[in_ms(kept.fix.t) // HOUR_MS].fixes.append(kept)
    for span in _joined(entries.spans):
        since, until = in_ms(span.since), in_ms(span.until)
        for hour in range(since // HOUR_MS, until // HOUR_MS + 1):
            within = max(since, hour * HOUR_MS), min(until, (hour + 1) * HOUR_MS)
            hours[hour].spans.append((span.device, span.zone, *within))
    return hours


def _add_to(segment: Segment, rows: _Rows) -> None:
    with segment.opened(create=True) as sql:
        if not sql:
            raise StoreError(f"{segment.path} was removed while it was being written.")
        sql.executemany(_ADD_FIXES, _chunks(rows.fixes))
        sql.executemany(_ADD_SPANS, _chunks(rows.spans))


def _joined(spans: list[Span]) -> list[Span]:
    joined: dict[tuple[str, str, float], Span] = {}  # by where each ends
    for span in spans:
        earlier = joined.pop((span.device, span.zone, span.since), span)
        joined[span.device, span.zone, span.until] = Span(span.device, span.zone, earlier.since, span.until)
    return list(joined.values())


def _chunks(rows: Sequence[object]) -> Iterator[tuple[str]]:
    for first in range(0, len(rows), CHUNK):
        yield (msgspec.json.encode(rows[first : first + CHUNK]).decode(),)


def expire(folder: Path, before: float) -> None:
    for segment in segments(folder):
        if segment.end_ms <= in_ms(before):
            segment.remove()
        elif segment.start_ms < in_ms(before):
            with suppress(DamagedError):  # it goes whole within the hour
                _cut(segment, in_ms(before))


def trim(folder: Path, max_bytes: float, now: float) -> None:
    """The oldest hour goes first, and the present one last, a quarter at a time."""
    everything = segments(folder)
    present = [segment for segment in everything if segment.start_ms <= in_ms(now) < segment.end_ms]
    excess = sum(segment.size() for segment in everything) - max_bytes
    for segment in everything:
        if excess > 0 and segment not in present:
            excess -= segment.size()
            segment.remove()
    while sum(segment.size() for segment in present) > max_bytes:
        if (quarter_ms := _first_quarter_ms(max(present, key=Segment.size))) is None:
            break
        for segment in present:
            _cut(segment, quarter_ms + 1)


def _first_quarter_ms(segment: Segment) -> int | None:
    with segment.opened() as sql:
        query = "SELECT t FROM fixes ORDER BY t LIMIT 1 OFFSET (SELECT count(*) / 4 FROM fixes)"
        row = sql and sql.execute(query).fetchone()
    return int(row[0]) if row else None


def _cut(segment: Segment, before_ms: int) -> None:
    with segment.opened() as sql:
        if sql:
            sql.execute("DELETE FROM fixes WHERE t < ?", (before_ms,))
            sql.execute("DELETE FROM stays WHERE until < ?", (before_ms,))
            sql.execute("UPDATE OR REPLACE stays SET since = :t WHERE since < :t", {"t": before_ms})
