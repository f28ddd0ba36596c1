"""fpstream doctor."""

import asyncio
import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fpstream.cli.client import Client
from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, run_until_stopped, show
from fpstream.cli.fits import show_fits
from fpstream.config.schema import Config
from fpstream.model.antenna import line_axis
from fpstream.model.errors import FpstreamError
from fpstream.pipeline.findings import survey_findings
from fpstream.radiomap.file import decode_map
from fpstream.storage import maps
from fpstream.storage.config_file import load_config
from fpstream.storage.database import FILE, Database
from fpstream.storage.samples import RENAME
from fpstream.tables.csvfile import some
from fpstream.wire.status import ApTiming, Status, findings_of_all, own_topic, parse_timings, unserved

ECHO_S = 2.0
STRAY_PARTITIONS = 64
LEAST_ANGLES = 3  # in a scan, for traffic to show anything of the poses


def doctor(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Say what is wrong with the broker, the daemon, its APs or its survey. Exits with 1 if anything is."""
    settings, problems = load_config(config), list[str]()
    try:
        run_until_stopped(_ask_daemon(settings, problems))
    except FpstreamError as error:
        problems.append(str(error))
    try:
        problems += _read_store(settings)
    except (FpstreamError, OSError) as error:
        problems.append(str(error))
    print("\n".join(f"Problem: {problem}" for problem in dict.fromkeys(problems)) or "No problems found.")
    sys.exit(bool(problems))


async def _ask_daemon(config: Config, problems: list[str]) -> None:
    echo_topic, echo = f"{config.mqtt.prefix}/probe/doctor", asyncio.Event()
    timings: dict[str, list[ApTiming]] = {}  # by topic
    strays: list[str] = []

    def receive(topic: str, payload: bytes, _retained: bool) -> None:
        if topic == echo_topic:
            echo.set()
        elif topic.startswith(f"{config.mqtt.prefix}/aps"):
            timings[topic] = parse_timings(payload)
        elif not strays:
            strays.append(topic)

    async with Client(config).open("aps/#", "probe/doctor", *_unread(config), on_message=receive) as client:
        client.link.publish(echo_topic, b"{}")  # which also comes after all that is retained
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(echo.wait(), ECHO_S)
        if not echo.is_set() and not any(client.statuses.values()):
            prefix = config.mqtt.prefix
            problems.append(f"the broker passes on nothing under {prefix}/. Let its ACL give this user {prefix}/#.")
            return
        if config.workers:
            await asyncio.sleep(ECHO_S)
            advice = f"Make the publishers, or the mapping of NATS, use {config.workers.partitions} partitions."
            problems += [f"readings come on {topic}, which no worker reads. {advice}" for topic in strays]
        for topic, status in client.statuses.items():
            if status and status.state == "online":
                problems += _show_status(topic, status)
            elif config.has_failover and topic != own_topic(config, "status", 0):
                print(f"{topic}: offline.")
            else:
                problems.append(f"the daemon is not online at {topic}. Start it, or read its log.")
        online = {topic: status for topic, status in client.statuses.items() if status and status.state == "online"}
        problems += map(str, findings_of_all(online.values()))
        if config.has_failover and config.workers and (words := unserved(online.values(), config.workers.partitions)):
            problems.append(words)
        if client.status.map_samples:
            print(client.accuracy())
        elif client.status.state == "online":
            print(*_notes_with_no_survey(config, client.status), sep="\n")
        if online:
            own = ("/aps".join(topic.rsplit("/status", 1)) for topic in online)
            _show_timings([timing for topic in own for timing in timings.get(topic, ())])


def _unread(config: Config) -> list[str]:
    """Where readings would come that have no partition, or one past the last."""
    if not config.workers:
        return []
    first = config.workers.partitions
    return ["obs/+/+", *(f"part/{n}/obs/#" for n in range(first, first + STRAY_PARTITIONS))]


def _show_status(topic: str, status: Status) -> list[str]:
    """Returns its problems, but for those of APs."""
    sources = f"{status.map_samples} of {status.samples} samples and {status.map_traffic} scans of traffic"
    share = f" It serves {len(status.partitions)} partitions." if isinstance(status.partitions, list) else ""
    print(f"{topic}: online with map {status.map}, from {sources}.{share}")
    causes = (
        status.map_error,
        status.store_error,
        status.config_error and f"not reloaded: {status.config_error}",
        status.lease_error and f"{topic}: {status.lease_error}",
    )
    return [*(f"{cause.rstrip('.')}." for cause in causes if cause), *map(_suspect, status.suspect_sessions)]


def _notes_with_no_survey(config: Config, status: Status) -> Iterator[str]:
    yield "Note: there is no survey, so the error has not been measured."
    if config.map.learn_from_traffic and not status.map_traffic:
        yield "Note: the config's poses are taken as they are, until devices have moved across the site."
    if 0 < sum(1 if line_axis(ap.array) is not None else 2 for ap in config.aps if ap.array) < LEAST_ANGLES:
        yield "Note: these arrays are too few to check each other, so only a survey can refine their poses."


def _show_timings(timings: list[ApTiming]) -> None:
    """Summed over the workers."""
    rates_hz, lags_s = defaultdict[str, float](float), defaultdict[str, float](float)
    for timing in timings:
        rates_hz[timing.ap] += timing.rate_hz
        lags_s[timing.ap] = max(lags_s[timing.ap], timing.lag_s)
    if any(rates_hz.values()):
        show(["AP", "readings a second", "lag, s"], [(ap, f"{hz:g}", f"{lags_s[ap]:g}") for ap, hz in rates_hz.items()])
    else:
        print("No AP has sent a reading lately. If devices are about, check the APs' topics and the broker's ACL.")


def _read_store(config: Config) -> list[str]:
    if not (folder := Path(config.storage.dir)).joinpath(FILE).exists():
        return []
    with Database(folder, create=False) as database, database.transaction(write=False) as sql:
        kept = maps.versions(sql)
    if not kept or not (data := maps.read(folder, kept[0].version)):
        return []
    header = decode_map(data).for_aps(config.site.ap_ids).header
    show_fits(config.site, header)
    problems = [*map(str, survey_findings(config.site, header.fits)), *map(_suspect, header.quality.suspect_sessions)]
    if orphaned := header.quality.orphaned_aps:
        unused = f"the survey of {some(orphaned)} is not used, since the config has no such AP."
        if unsurveyed := [ap for ap, fit in zip(header.ap_ids, header.fits, strict=True) if not fit.places]:
            problems.append(f"{unused} There is none of {some(unsurveyed)}. {RENAME}")
        else:
            print(f"Note: {unused}")
    return problems


def _suspect(session: str) -> str:
    return f"session {session!r} disagrees with the rest of the survey. Check its coordinates, or remove it."
