"""fpstream survey mark."""

import asyncio
import contextlib
import math
import secrets
import threading
import time

import msgspec

from fpstream.cli.client import Client, Done
from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, Positive, run_until_stopped, say
from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.model.regions import why_no_floor, why_not_credible
from fpstream.model.suggestions import Place
from fpstream.service.mqtt.link import Link
from fpstream.storage.config_file import load_config
from fpstream.wire import adapters
from fpstream.wire.survey import Ack, Mark, parse_ack, parse_mark

PATIENCE_S = 18.0  # for the answer, once the mark has ended


def mark(
    device: str,
    x: float | None = None,
    y: float | None = None,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    floor: int = 0,
    z: float | None = None,
    seconds: Positive = 5.0,
    session: str | None = None,
) -> None:
    """Record a device where it stands. Without x and y, be guided from one place to the next.

    Parameters
    ----------
    device
        The device that the surveyor carries.
    x
        Metres.
    y
        Metres.
    floor
        The floor that it is on.
    z
        Its height above that floor, if that is not the usual one.
    seconds
        How long to stand still.
    session
        The name to remove these samples by later. By default, today's date.
    """
    if (x is None) != (y is None):
        raise FpstreamError("give both x and y, or neither.")
    loaded = load_config(config)
    template = Mark("mark", device, x or 0, y or 0, floor, session or time.strftime("%Y-%m-%d"), seconds, z=z)
    parse_mark(msgspec.json.encode(template))
    if cause := why_no_floor(loaded.site, floor):
        raise FpstreamError(f"{cause}.")
    run_until_stopped(_guide(loaded, template, None if x is None or y is None else (x, y, floor)))


async def _guide(config: Config, template: Mark, only: Place | None) -> None:
    acks, done = asyncio.Queue[Ack](), list[Done]()
    async with Client(config).open(
        "survey/ack", on_message=lambda topic, payload, _: acks.put_nowait(parse_ack(payload))
    ) as client:
        client.require_online()
        while place := only or await _ask(client, done, template.floor):
            mark = msgspec.structs.replace(
                template, id=f"mark-{secrets.token_hex(8)}", x=place[0], y=place[1], floor=place[2]
            )
            parse_mark(msgspec.json.encode(mark))
            stored = client.status.samples
            ack = await _record(config, client.link, mark, acks)
            if only and not ack.ok:
                raise FpstreamError(f"{ack.error}.")
            done += [Done(place, stored + ack.samples)] * ack.ok
            print(
                f"Stored {ack.samples} samples." if ack.ok else f"Not stored: {ack.error}.",
                client.accuracy(),
                flush=True,
            )
            if only:
                if following := client.advice(done, template.floor):
                    print("Most useful next place: {:g} {:g} on floor {}".format(*following))
                return


async def _record(config: Config, link: Link, mark: Mark, acks: asyncio.Queue[Ack]) -> Ack:
    if cause := why_not_credible(config.site, mark.x, mark.y, mark.floor):
        return Ack(mark.id, False, cause)
    topic, lasts_s = f"{config.mqtt.prefix}/survey/mark", mark.seconds + adapters.smoothing_s(config)
    say(f"Recording {mark.device} at ({mark.x:g}, {mark.y:g}): stand still for {lasts_s:g} s.")
    link.publish(topic, msgspec.json.encode(mark), 1)
    try:
        async with asyncio.timeout(lasts_s + PATIENCE_S):
            while (ack := await acks.get()).id != mark.id:
                pass
    except TimeoutError:
        return Ack(None, False, "the daemon did not answer")
    except asyncio.CancelledError:  # after Ctrl-C the surveyor walks off, and must not be recorded as standing here
        told = await link.deliver(topic, msgspec.json.encode(msgspec.structs.replace(mark, cancel=True)))
        say("Cancelled." if told else "The daemon cannot be reached, so the mark may go on.")
        raise
    return ack


async def _ask(client: Client, done: list[Done], floor: int) -> Place | None:
    """Reads on a thread, so that the connection stays up while the surveyor walks. A skipped place counts as done."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()
    while True:
        suggested = client.advice(done, floor)
        offer = (
            "Walk to {:g} {:g} on floor {} and press Enter; s skips it. Or type".format(*suggested)
            if suggested
            else "Type"
        )
        say(f"{offer} x y [floor] for where you stand; q ends.")
        threading.Thread(target=lambda: loop.call_soon_threadsafe(lines.put_nowait, _line()), daemon=True).start()
        if (words := (await lines.get()).replace(", ", " ").split()) == ["q"]:
            return None
        if suggested and words == ["s"]:
            done.append(Done(suggested, math.inf))
        with contextlib.suppress(ValueError):
            if len(words) in (2, 3):
                return float(words[0]), float(words[1]), int(words[2]) if words[2:] else floor
            if suggested and not words:
                return suggested


def _line() -> str:
    """Unbuffered, since a thread that waits inside sys.stdin would hold its lock at exit."""
    with open(0, "rb", buffering=0, closefd=False) as keyboard:
        return keyboard.readline().decode(errors="replace") or "q"
