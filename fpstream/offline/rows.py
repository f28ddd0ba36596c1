"""Drives the pipeline from the rows of a table: what `locate` and `evaluate` run."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from fpstream.kinds import LEADING_KINDS
from fpstream.model.errors import InputWarning, TableError
from fpstream.model.fixes import Fix
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Scans, Timing, Transmissions
from fpstream.model.times import LATEST_S
from fpstream.offline.locator import Locator
from fpstream.pipeline.findings import Finding
from fpstream.pipeline.step import TICK_S, Pipeline
from fpstream.tables.csvfile import some
from fpstream.tables.scans import Table

ROWS_A_STEP = 256  # enough to hide the cost of a step, and few enough to show progress

Advance = Callable[[int], None]  # is told how many more rows are done


class Walks(NamedTuple):
    """Whose each row is, and when."""

    devices: Sequence[str]
    t: Real


def locate_rows(
    pipeline: Pipeline, scans: Scans, walks: Walks | None = None, advance: Advance = lambda rows: None
) -> list[Fix | None]:
    """Rows are independent unless `walks` is given. Then they are taken in the order of time, as the daemon would."""
    devices, t = walks or Walks([""] * len(scans), np.zeros(len(scans)))
    fixes: list[Fix | None] = [None] * len(scans)
    for rows in _steps_in_time(walks) if walks else _steps(len(scans)):
        timings = Timing.array(map(Timing, t[rows].tolist()))
        transmissions = Transmissions([devices[row] for row in rows], timings, scans.take(rows), are_timed=bool(walks))
        results = pipeline.step(transmissions, float(t[rows[-1]]))
        for row, fix in zip(compress(rows.tolist(), results.is_fixed), results.fixes, strict=True):
            fixes[row] = fix
        advance(len(rows))
    return fixes


def locate_table(
    locator: Locator, table: Table, *, track: bool, advance: Advance = lambda rows: None
) -> list[Fix | None]:
    """With a warning for each kind of input that is passed over."""
    indexed, unknown = table.indexed_by(locator.settings.site.ap_ids)
    scans, pipeline = indexed.survey.scans, locator.new_pipeline()
    if len(table.survey.scans.observations) and not len(scans.observations):
        raise TableError(
            f"{table.path}: none of its APs, such as {table.ap_ids[0]!r}, is in the survey or the AP table."
        )
    for ignored in _ignored(locator, pipeline, scans, unknown):
        warnings.warn(f"{table.path}: ignoring {ignored}.", InputWarning, stacklevel=2)
    findings: dict[tuple[str, str], Finding] = {}

    def after_step(rows: int) -> None:
        for found in pipeline.health.findings:
            findings.setdefault((found.ap, found.problem), found)
        advance(rows)

    fixes = locate_rows(pipeline, scans, _walks_of(table) if track else None, after_step)
    for finding in findings.values():
        warnings.warn(f"{table.path}: {finding} Meanwhile, those readings were left out.", InputWarning, stacklevel=2)
    return fixes


def _steps(count: int) -> Iterator[Index]:
    for first in range(0, count, ROWS_A_STEP):
        yield np.arange(first, min(first + ROWS_A_STEP, count))


def _steps_in_time(walks: Walks) -> Iterator[Index]:
    """Each holds a device once at most, so that its track can guide its next row, and lies within one tick."""
    ticks = (walks.t // TICK_S).tolist()
    row_of: dict[str, int] = {}
    tick = math.nan
    for row in np.argsort(walks.t, kind="stable").tolist():
        if row_of and (walks.devices[row] in row_of or ticks[row] != tick or len(row_of) == ROWS_A_STEP):
            yield np.array(list(row_of.values()))
            row_of = {}
        row_of[walks.devices[row]], tick = row, ticks[row]
    if row_of:
        yield np.array(list(row_of.values()))


def _walks_of(table: Table) -> Walks:
    if table.t is None:
        raise TableError(f'{table.path}: --track needs a column "t" with the time in seconds.')
    last: dict[str, float] = {}
    for row, device, t in zip(table.rows, table.devices, table.t.tolist(), strict=True):
        if not t >= last.get(device, -math.inf):
            raise TableError(f'{table.path}, row {row}, column "t": empty, or earlier than that device\'s last row.')
        last[device] = t
    if max(last.values(), default=0) > LATEST_S:
        raise TableError(f'{table.path}, column "t": the times look like milliseconds or less. Give them in seconds.')
    return Walks(table.devices, table.t)


def _ignored(locator: Locator, pipeline: Pipeline, scans: Scans, unknown: list[str]) -> Iterator[str]:
    if unknown:
        yield f"the readings of {some(unknown)}, which neither the survey nor the AP table has"
    for kind in LEADING_KINDS:
        aps = np.unique(scans.ap[scans.is_of(kind.number)])
        if blind := [locator.map.header.ap_ids[ap] for ap in aps[~locator.map.knows[aps, kind.number]]]:
            unposed = f"no {kind.mapped_by} and " if kind.mapped_by else ""
            yield f"the {kind.name} of {some(blind)}, which have {unposed}no {kind.name} in the survey"
    if len(scans.observations) and not np.isin(scans.kind, [kind.number for kind in pipeline.kinds]).any():
        used = " and ".join(kind.name for kind in pipeline.kinds)
        yield f"all readings, since {locator.settings.matching.method} uses only {used}"
