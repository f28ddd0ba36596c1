"""Adds to history, keeps it within its bounds, and erases from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from fpstream.model.errors import StoreError
from fpstream.model.past import Entries, Kept, Span
from fpstream.storage.history.files import HOUR_MS, Segment, in_ms, segments

CHUNK = 1000  # rows a statement: the interpreter is held only while they are encoded

# Rows go in as JSON. With `executemany`, each would wait its turn for the interpreter behind the hot loop.
_ADD_FIXES = """
    INSERT OR IGNORE INTO fixes SELECT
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
    FROM json_each(?)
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


def add(folder: Path, worker: int, entries: Entries) -> None:
    """Adding the same again changes nothing, so what has failed may be tried anew."""
    fixes: dict[int, list[Kept]] = defaultdict(list)
    spans: dict[int, list[tuple[str, str, int, int]]] = defaultdict(list)
    for kept in entries.fixes:
        fixes[in_ms(kept.fix.t) // HOUR_MS].append(kept)
    for span in _joined(entries.spans):
        since, until = in_ms(span.since), in_ms(span.until)
        for hour in range(since // HOUR_MS, until // HOUR_MS + 1):
            spans[hour].append((span.device, span.zone, max(since, hour * HOUR_MS), min(until, (hour + 1) * HOUR_MS)))
    for hour in sorted(fixes.keys() | spans.keys()):
        with Segment.at(folder, hour, worker).opened(create=True) as sql:
            if not sql:
                raise StoreError(f"{folder} was removed while it was being written.")
            sql.executemany(_ADD_FIXES, _chunks(fixes[hour]))
            sql.executemany(_ADD_SPANS, _chunks(spans[hour]))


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
    """Of every worker, since some may be no more."""
    for segment in segments(folder):
        if segment.end_ms <= in_ms(before):
            segment.remove()
        elif segment.start_ms < in_ms(before):
            _cut(segment, in_ms(before))


def trim(folder: Path, max_bytes: float) -> None:
    """The oldest goes first. Of the newest hour, a quarter goes at a time."""
    sizes = {segment: segment.size() for segment in segments(folder)}
    excess, newest_ms = sum(sizes.values()) - max_bytes, max((segment.start_ms for segment in sizes), default=0)
    for segment, size in sizes.items():
        if excess > 0 and segment.start_ms < newest_ms:
            segment.remove()
            excess -= size
        while excess > 0 and segment.start_ms == newest_ms and _cut_a_quarter(segment):
            excess = sum(its.size() for its in sizes) - max_bytes


def _cut_a_quarter(segment: Segment) -> bool:
    with segment.opened() as sql:
        query = "SELECT t FROM fixes ORDER BY t LIMIT 1 OFFSET (SELECT count(*) / 4 FROM fixes)"
        row = sql and sql.execute(query).fetchone()
    if row:
        _cut(segment, row[0] + 1)
    return bool(row)


def _cut(segment: Segment, before_ms: int) -> None:
    with segment.opened() as sql:
        if sql:
            sql.execute("DELETE FROM fixes WHERE t < ?", (before_ms,))
            sql.execute("DELETE FROM stays WHERE until < ?", (before_ms,))
            sql.execute("UPDATE OR REPLACE stays SET since = :t WHERE since < :t", {"t": before_ms})


def erase(folder: Path, device: str) -> int:
    """Returns how many fixes it had. A file that cannot be changed does not keep the others from being."""
    erased, failure = 0, None
    for segment in segments(folder):
        try:
            erased += _erase_from(segment, device)
        except StoreError as error:
            failure = error
    if failure:
        raise StoreError(f"{erased} fixes of {device} were erased, but some may be left. {failure}")
    return erased


def _erase_from(segment: Segment, device: str) -> int:
    with segment.opened() as sql:
        if not sql:
            return 0
        erased = sql.execute("DELETE FROM fixes WHERE device = ?", (device,)).rowcount
        if erased + sql.execute("DELETE FROM stays WHERE device = ?", (device,)).rowcount:
            sql.commit()
            sql.execute("VACUUM")  # pages that were split may hold old copies of its rows
        return erased
