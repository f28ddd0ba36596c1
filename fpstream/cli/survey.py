"""fpstream survey."""

import math
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, show
from fpstream.model.errors import BadMessageError, FpstreamError, TableError
from fpstream.storage import removal, samples
from fpstream.storage.config_file import load_config
from fpstream.storage.database import Database
from fpstream.storage.survey import load_survey
from fpstream.tables.csvfile import some
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table
from fpstream.tables.survey import samples_of, write_survey
from fpstream.wire.survey import check_place

app = App("survey")
app.command(
    "fpstream.cli.mark:mark", name="mark", help="Record a device where it stands, or be guided from place to place."
)


@app.command(name="import")
def import_(
    file: Path,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    session: str | None = None,
    layout: Annotated[Layout, Parameter("*")] = Layout(),
) -> None:
    """Add a table's rows to the survey: all of them, or none.

    Parameters
    ----------
    file
        A CSV file with x, y and readings.
    session
        The name to remove them by later. By default, the table's own session column, or the file's name.
    """
    settings = load_config(config)
    site = settings.site
    table, unknown = read_table(
        file, layout if layout.origin else layout.about(settings.site_table.origin), is_survey=True
    ).indexed_by(site.ap_ids)
    if unknown:
        fix = "Add each as [[ap]], or start a config with `fpstream init --aps-from`"
        raise TableError(f"{file}: {config} has no AP {some(unknown)}. {fix}.")
    if not table.rows:
        raise TableError(f"{file}: there are no rows below the header.")
    for row, (x, y), floor in zip(table.rows, table.survey.xy.tolist(), table.survey.floor.tolist(), strict=True):
        try:
            check_place(site, x, y, floor)
        except BadMessageError as error:
            raise TableError(
                f'{file}, row {row}, columns "{layout.x_column}" and "{layout.y_column}": {error}.'
            ) from None
    rows = list(samples_of(table, session))
    with Database(Path(settings.storage.dir)) as database, database.transaction() as sql:
        new, conflicts = samples.add(sql, rows)
        if conflicts:
            cause = f"sample {rows[conflicts[0]].id!r} exists already, with other content or in another session"
            hint = "An export differs from its store if that holds snapshots"
            raise TableError(f"{file}, row {table.rows[conflicts[0]]}: {cause}. Nothing was imported. {hint}.")
    print(f"Imported {new} samples" + (f"; {len(rows) - new} were there already." if new < len(rows) else "."))


@app.command
def export(*, config: ConfigFile = DEFAULT_CONFIG, session: str | None = None) -> None:
    """Write the survey as a table to standard output. Snapshots appear as their angles; retired readings do not.

    Parameters
    ----------
    session
        Only this session.
    """
    settings = load_config(config)
    with Database(Path(settings.storage.dir)) as database:
        survey, ap_ids, *_ = load_survey(database, settings.site.ap_ids, session)
    if session is not None and not len(survey):
        raise _no_session(session)
    if survey.snapshots:
        from fpstream.mapping.directions import configured_gains, with_angles  # noqa: PLC0415 - loads the compiler

        survey = with_angles(settings.site, survey, configured_gains(settings.site))
    write_survey(sys.stdout, survey, ap_ids)


@app.command(name="list")
def list_(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the survey's sessions, and the APs with retired readings."""
    with Database(Path(load_config(config).storage.dir)) as database:
        show(samples.SessionSummary._fields, samples.sessions(database))
        with database.transaction(write=False) as sql:
            for one in samples.retired(sql):
                print(f"{samples.readings_up_to(sql, one.ap, one.last_sample)} readings of {one.ap} are retired.")


@app.command
def remove(session: str, *, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove a session's samples for good. A running daemon rebuilds its map.

    Parameters
    ----------
    session
        As `fpstream survey list` shows it.
    """
    with _stored(config) as database, database.transaction() as sql:
        if not (removed := removal.remove_session(sql, session)):
            raise _no_session(session)
    print(f"Removed {removed} samples.")


@app.command
def places(*, config: ConfigFile = DEFAULT_CONFIG, session: str | None = None) -> None:
    """List the surveyed places, the newest first.

    Parameters
    ----------
    session
        Only this session's.
    """
    with _stored(config) as database, database.transaction(write=False) as sql:
        found = samples.places(sql, session=session)
    if session is not None and not found:
        raise _no_session(session)
    show(samples.PlaceSummary._fields, found)


@app.command(name="remove-place")
def remove_place(
    x: float, y: float, *, floor: int = 0, session: str | None = None, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Remove a place's samples for good, to the nearest 0.1 m. A running daemon rebuilds its map.

    Parameters
    ----------
    x
        Metres, as `fpstream survey places` shows it.
    y
        Metres.
    floor
        The floor that it is on.
    session
        Only this session's.
    """
    with _stored(config) as database, database.transaction() as sql:
        if not (removed := removal.remove_place(sql, x, y, floor, session)):
            others = samples.places(sql, session=session)
            near = min(others, key=lambda place: math.dist(place[:3], (x, y, floor)), default=None)
            hint = f" The nearest is {near.x:g} {near.y:g} on floor {near.floor}." if near else ""
            raise FpstreamError(f"there is no such sample at ({x:g}, {y:g}) on floor {floor}.{hint}")
    print(f"Removed {removed} samples.")


@app.command
def undo(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove the samples of the last mark, whoever made it. A running daemon rebuilds its map."""
    with _stored(config) as database, database.transaction() as sql:
        if not (mark := removal.last_mark(sql)):
            raise FpstreamError("the survey has no mark to undo.")
        removed = removal.remove_mark(sql, mark.id)
    print(f"Removed {removed} samples of {mark.device} at ({mark.x:g}, {mark.y:g}) on floor {mark.floor}.")


@app.command(name="rename-ap")
def rename_ap(old: str, new: str, *, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Carry an AP's survey over to its new id. A running daemon rebuilds its map.

    Parameters
    ----------
    old
        Its id in the survey, as `fpstream doctor` names it.
    new
        Its id in the config.
    """
    settings = load_config(config)
    if new not in settings.site.ap_ids:
        raise FpstreamError(f"{config} has no AP {new!r}. Rename it there first.")
    with Database(Path(settings.storage.dir), create=False) as database:
        if not (renamed := samples.rename_ap(database, old, new)):
            raise FpstreamError(f"no sample has a reading from {old!r}. See `fpstream doctor`.")
    print(f"Renamed {old} to {new} in {renamed} samples.")


@app.command(name="retire-ap")
def retire_ap(
    ap: str,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    before: str | None = None,
    undo: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Stop using what one AP has measured so far, as after it was moved. The other APs' readings stay.

    Parameters
    ----------
    ap
        Its id.
    before
        Only the samples that were stored before this session's.
    undo
        Use all its readings again.
    """
    settings = load_config(config)
    if undo and before:
        raise FpstreamError("--undo brings back all of an AP's readings. Leave out --before.")
    if not undo and ap not in settings.site.ap_ids:
        raise FpstreamError(f"the config has no AP {ap!r}. It has {some(settings.site.ap_ids)}.")
    with Database(Path(settings.storage.dir), create=False) as database:
        if not undo:
            retired = samples.retire_ap(database, ap, before)
            print(f"{retired} survey readings of {ap} are retired, and its traffic so far. It is learned anew.")
        elif samples.restore_ap(database, ap):
            print(f"All survey readings of {ap} are in use again.")
        else:
            raise FpstreamError(f"no reading of {ap!r} is retired.")


def _stored(config: Path) -> Database:
    return Database(Path(load_config(config).storage.dir), create=False)


def _no_session(session: str) -> FpstreamError:
    return FpstreamError(f"there is no session {session!r}. See `fpstream survey list`.")
