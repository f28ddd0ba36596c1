"""fpstream record, and fpstream replay."""

import asyncio
import math
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, Positive, run_until_stopped, say
from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.model.observations import Survey
from fpstream.storage import recording
from fpstream.storage.config_file import load_config
from fpstream.storage.private import create_private
from fpstream.wire import adapters

Message = tuple[float, str, bytes]


def record(file: Path, *, config: ConfigFile = DEFAULT_CONFIG, seconds: Positive | None = None) -> None:
    """Capture the readings on the broker, with their times, until Ctrl-C. The file is personal data.

    Parameters
    ----------
    file
        A new file, which only you can read.
    seconds
        Stop after this long.
    """
    settings = load_config(config)
    try:
        out = create_private(file, exclusive=True)
    except FileExistsError:
        raise FpstreamError(f"{file} exists already. Name a new file.") from None
    try:
        with out:
            run_until_stopped(_record(settings, out, seconds or math.inf))
    finally:
        if not file.stat().st_size:
            file.unlink()


async def _record(config: Config, out: BinaryIO, seconds: float) -> None:
    from fpstream.service.mqtt.link import connected  # noqa: PLC0415

    prefix, epoch_s = config.mqtt.prefix, time.time() - time.monotonic()
    waiting: list[Message] = []
    count = 0

    def receive(topic: str, payload: bytes, retained: bool) -> None:
        if payload and not retained:
            waiting.append((time.monotonic() + epoch_s, topic, payload))

    filters = [f"{prefix}/obs/#", f"{prefix}/part/+/obs/#", *adapters.filters(config)]
    async with connected(config.mqtt, [(topic, 0) for topic in filters], receive):
        recording.write_header(out, prefix)
        say("Recording. Ctrl-C stops.")
        until_s = time.monotonic() + seconds
        while time.monotonic() < until_s:
            try:
                await asyncio.sleep(0.2)
            finally:
                for message in waiting:
                    recording.write_message(out, *message)
                out.flush()
                count += len(waiting)
                waiting.clear()
    say(f"Recorded {count} messages.")


def replay(
    file: Path,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    map: int | None = None,
    survey: Path | None = None,
    stepped: bool = False,
) -> None:
    """Run a recording through the pipeline as fast as it goes, and write fixes and events as JSON lines.

    The same recording, config and map always give the same output. Nothing is published or stored.

    Parameters
    ----------
    file
        A file from `fpstream record`.
    map
        A stored map's version, or 0 for the APs' poses alone. By default, the newest; if there is none, it learns from
        the recording.
    survey
        Build the map from this table instead.
    stepped
        For a program that writes to a pipe: each message with no topic lets time pass up to it, and is answered with
        an empty line once all that came before is written.
    """
    from fpstream.offline.replay import Replayer, choose_map  # noqa: PLC0415 - loads the compiler

    settings = load_config(config)
    radio_map, version = choose_map(settings, map, survey)
    learns = map is None and not version and settings.map.learn_from_traffic
    replayer = Replayer(settings, radio_map, version, Survey.empty() if learns else None)
    say(
        f"Replaying with {survey or f'map {version}'}, from {radio_map.header.samples} survey samples."
        + " It learns from the traffic." * learns
    )
    messages, out = recording.read_messages(file, settings.mqtt.prefix), sys.stdout.buffer
    for step, until_s in _steps(messages) if stepped else [(messages, None)]:
        out.writelines(msgspec.json.encode(result) + b"\n" for result in replayer.run(step, until_s))
        out.write(b"\n" * stepped)
        out.flush()
    if replayer.bad:
        say(f"{replayer.bad} bad readings were dropped. The first: {replayer.first_bad}.")


def _steps(messages: Iterable[Message]) -> Iterator[tuple[Iterable[Message], float | None]]:
    step: list[Message] = []
    for time_s, topic, payload in messages:
        if topic:
            step.append((time_s, topic, payload))
        else:
            yield step, time_s
            step = []
    yield step, None
