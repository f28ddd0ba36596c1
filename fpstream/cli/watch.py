"""fpstream watch."""

import asyncio
import math
import sys
import time

import msgspec
from rich.console import Group
from rich.live import Live
from rich.text import Text

from fpstream.cli.client import Client
from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, Positive, run_until_stopped, say, table
from fpstream.config.schema import Config
from fpstream.model.fixes import Event
from fpstream.model.times import DAY_S
from fpstream.pipeline.roster import Roster
from fpstream.storage.config_file import load_config

COLUMNS = ["device", "x", "y", "floor", "r95, m", "m/s", "APs", "zones", "age, s"]


class Fix(msgspec.Struct):
    """Only the fields that are shown."""

    device: str
    t: float
    x: float
    y: float
    floor: int
    r95_m: float
    aps: list[str]
    vx: float
    vy: float
    zones: list[str]
    name: str | None = None


def watch(config: ConfigFile = DEFAULT_CONFIG, *, device: str | None = None, seconds: Positive | None = None) -> None:
    """Show each device's latest fix. Into a pipe, write one line a fix.

    Parameters
    ----------
    device
        Only this device.
    seconds
        Stop after this long.
    """
    run_until_stopped(_watch(load_config(config), device, seconds or math.inf))


def _row(fix: Fix) -> list[object]:
    figures = [f"{fix.x:.2f}", f"{fix.y:.2f}", fix.floor, f"{fix.r95_m:.2f}", f"{math.hypot(fix.vx, fix.vy):.1f}"]
    return [fix.device, *figures, len(fix.aps), ",".join(fix.zones) or "-", f"{max(time.time() - fix.t, 0):.0f}"]


async def _watch(config: Config, device: str | None, seconds: float) -> None:
    decode = (msgspec.json if config.output.encoding == "json" else msgspec.msgpack).Decoder(Fix | list[Fix]).decode
    arrived, latest, terminal = list[Fix](), dict[str, Fix](), sys.stdout.isatty()

    roster = Roster(config.pipeline)

    def shown_for_s(name: str) -> float:
        """Where fixes are thinned by distance, one that stands still has none."""
        return DAY_S if config.output.min_distance_m else roster.lost_after_s(name) + config.output.min_interval_s

    def receive(topic: str, payload: bytes, _retained: bool) -> None:
        try:
            if topic.startswith(f"{config.mqtt.prefix}/event/"):
                if (event := msgspec.json.decode(payload, type=Event)).event == "lost":
                    latest.pop(event.device, None)
                return
            fixes = decode(payload)
        except msgspec.DecodeError:
            return
        arrived.extend(fix for fix in (fixes if isinstance(fixes, list) else [fixes]) if device in (None, fix.device))

    async with Client(config).open("fix/+", "fixes", "event/+", on_message=receive) as client:
        if not terminal:
            say("\t".join(COLUMNS[:-1]))
        until_s = time.monotonic() + seconds
        with Live(
            auto_refresh=False, vertical_overflow="ellipsis", transient=not terminal, redirect_stdout=False
        ) as live:
            while time.monotonic() < until_s:
                await asyncio.sleep(0.25)
                latest |= {fix.device: fix for fix in arrived}
                latest = {name: fix for name, fix in latest.items() if time.time() - fix.t < shown_for_s(name)}
                if terminal:
                    status = client.status
                    head = client.link.error or f"daemon {status.state}, map {status.map}, {len(latest)} devices"
                    rows = [[*_row(latest[name]), latest[name].name] for name in sorted(latest)[: live.console.height]]
                    live.update(
                        Group(*map(Text, [head, *map(str, status.ap_problems)]), table([*COLUMNS, "name"], rows)),
                        refresh=True,
                    )
                else:
                    for fix in arrived:
                        print(*_row(fix)[:-1], sep="\t", flush=True)
                arrived.clear()
