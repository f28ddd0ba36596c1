"""fpstream history."""

import csv
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, say, show
from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.model.past import Dwell, PastFix
from fpstream.model.times import local, parse_period, parse_time
from fpstream.model.wording import ID_RULE
from fpstream.pipeline.roster import Roster
from fpstream.storage.config_file import load_config
from fpstream.storage.history import erasure
from fpstream.storage.history.files import folder_of, segments
from fpstream.storage.history.reading import Past
from fpstream.tables.csvfile import as_text
from fpstream.wire.payloads import is_id

FIX_COLUMNS = "device", "name", "time", "x", "y", "floor", "z", "r95_m", "zones"
DWELL_COLUMNS = "device", "name", "zone", "visits", "total_s", "longest_s", "first", "last"
MAX_TABLE_ROWS = 2000  # a terminal's table is laid out whole

Start = Annotated[
    str | None, Parameter("--from", help="ISO 8601, 14:00 or Unix seconds. By default, a day before --to.")
]
End = Annotated[str | None, Parameter("--to", help="The same. By default, now.")]

app = App("history")


@Parameter("*")
@dataclass(frozen=True)
class Form:
    json: Annotated[bool, Parameter(help="Write JSON, with times as Unix seconds.")] = False
    csv: Annotated[bool, Parameter(help="Write CSV.")] = False

    def write(self, answers: Iterable[Any], columns: Sequence[str], row_of: Callable[[Any], list[object]]) -> None:
        if self.json and self.csv:
            raise FpstreamError("give --json or --csv, not both.")
        if self.json:
            _write_json_list(answers)
        elif self.csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(columns)
            for row in map(row_of, answers):
                writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)
        else:
            _show_table(list(answers), columns, row_of)


@app.command
def where(device: str, *, at: str | None = None, config: ConfigFile = DEFAULT_CONFIG, form: Form = Form()) -> None:
    """Show a device's last fix by some time. It fails if the device was not on the site then.

    Parameters
    ----------
    device
        Its id.
    at
        ISO 8601, 14:00 or Unix seconds. By default, now.
    """
    settings = load_config(config)
    past, t = _past(settings), time.time() if at is None else parse_time(at, time.time())
    _check_id(settings, past, device)
    if not (fixes := past.where(t, device)):
        raise FpstreamError(_absence(past, device, t))
    if form.json and not form.csv:
        print(msgspec.json.encode(fixes[0]).decode())
    else:
        form.write(fixes, FIX_COLUMNS, _row_of_fix)


@app.command
def track(
    device: str, *, start: Start = None, end: End = None, config: ConfigFile = DEFAULT_CONFIG, form: Form = Form()
) -> None:
    """List a device's stored fixes.

    Parameters
    ----------
    device
        Its id.
    """
    settings = load_config(config)
    _check_id(settings, past := _past(settings), device)
    fixes = past.track(device, *parse_period(start, end, time.time()))
    form.write(fixes, FIX_COLUMNS, _row_of_fix)


@app.command
def dwell(
    device: str | None = None,
    *,
    zone: str | None = None,
    start: Start = None,
    end: End = None,
    config: ConfigFile = DEFAULT_CONFIG,
    form: Form = Form(),
) -> None:
    """Add up how long each device stayed in each zone. A row with no zone is its time on the site.

    Parameters
    ----------
    device
        Only this device.
    zone
        Only this zone.
    """
    settings = load_config(config)
    _check_id(settings, past := _past(settings), device)
    dwells = past.dwell(*parse_period(start, end, time.time()), device, zone)
    if not dwells and zone and all(zone != known.id for known in settings.zones):
        raise FpstreamError(f"there is no zone {zone!r} in {config}, nor in that part of the history.")
    if form.csv:
        form.write(dwells, DWELL_COLUMNS, _row_of_dwell)
    else:
        form.write(dwells, [name.removesuffix("_s") for name in DWELL_COLUMNS], _shown_row_of_dwell)


@app.command
def erase(
    device: str | None = None,
    *,
    everything: Annotated[bool, Parameter("--all")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Erase a device's history for good, also while the daemon runs. One that is still on the site is recorded anew.

    Parameters
    ----------
    device
        Its id.
    everything
        Erase that of all devices.
    """
    if everything == bool(device):
        raise FpstreamError("name one device, or give --all.")
    folder = folder_of(load_config(config).storage.dir)
    if not device:
        erasure.erase_all(folder, time.time())
        print("Erased all history.")
    elif erased := erasure.erase(folder, device, time.time()):
        print(f"Erased {erased} fixes of {device}.")
    else:
        raise FpstreamError(f"history has no fix of {device!r}.")


def _past(config: Config) -> Past:
    if not config.history and not segments(folder_of(config.storage.dir)):
        raise FpstreamError("history is off. Add a [history] table to the config, and reload the daemon.")
    return Past(config)


def _check_id(config: Config, past: Past, device: str | None) -> None:
    mix_up = device and Roster(config.pipeline).mix_up(device)
    if device and mix_up and not past.last_seen(device, time.time()):
        raise FpstreamError(f"{mix_up}.")
    if device and not is_id(device):
        raise FpstreamError(f"{device!r} is no device's id, which has {ID_RULE}.")


def _absence(past: Past, device: str, t: float) -> str:
    if fix := past.last_seen(device, t):
        last = f"It was last seen at {local(fix.t)}, at ({fix.x:.2f}, {fix.y:.2f}) on floor {fix.floor}."
        return f"{device} was not being heard at {local(t)}. {last}"
    first = past.extent().first
    return f"history has no fix of {device!r} by {local(t)}. " + (
        f"It begins at {local(first)}." if first else "It is empty."
    )


def _row_of_fix(fix: PastFix) -> list[object]:
    when = local(fix.t, "milliseconds")
    return [fix.device, fix.name, when, fix.x, fix.y, fix.floor, fix.z, fix.r95_m, " ".join(fix.zones) or None]


def _row_of_dwell(its: Dwell) -> list[object]:
    return [its.device, its.name, its.zone, its.visits, its.total_s, its.longest_s, local(its.first), local(its.last)]


def _shown_row_of_dwell(its: Dwell) -> list[object]:
    total, longest = (timedelta(seconds=round(seconds)) for seconds in (its.total_s, its.longest_s))
    return [
        its.device,
        its.name,
        its.zone or "(the site)",
        its.visits,
        total,
        longest,
        local(its.first),
        local(its.last),
    ]


def _write_json_list(answers: Iterable[object]) -> None:
    """One a line, as they are read."""
    sys.stdout.write("[")
    separator = ""
    for answer in answers:
        sys.stdout.write(separator + msgspec.json.encode(answer).decode())
        separator = ",\n"
    print("]")


def _show_table(answers: list[Any], columns: Sequence[str], row_of: Callable[[Any], list[object]]) -> None:
    if not answers:
        say("History has nothing for that time.")
        return
    show(columns, list(map(row_of, answers[:MAX_TABLE_ROWS])))
    if len(answers) > MAX_TABLE_ROWS:
        say(f"{len(answers) - MAX_TABLE_ROWS} more rows are not shown. --csv and --json give all.")
