"""fpstream demo."""

import asyncio
import contextlib
import math
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import tomli_w

import fpsim
from fpsim.processes import free_port
from fpsim.session import Session
from fpstream.cli.common import Count, Positive, show
from fpstream.config.schema import Mqtt
from fpstream.service import logs
from fpstream.service.lifecycle import Process
from fpstream.service.mqtt.link import connected

HEADINGS_OFF_DEG = 8.0
SELF_TAUGHT_SCANS = 150  # of traffic in the map, after which the survey starts
STAGES = (12, 108)  # survey places, added in turn
ZONES = {"dock": [[1, 1], [8, 1], [8, 6], [1, 6]], "store": [[20, 12], [29, 12], [29, 19], [20, 19]]}
DEVICES = [{"id": "tag1", "name": "Forklift", "kind": "forklift"}, {"id": "tag2", "name": "Cart", "kind": "cart"}]


class _Map(NamedTuple):
    version: int
    traffic: int
    samples: int


def demo(*, seconds: Positive | None = None, devices: Count = 20) -> None:
    """Run a broker, the daemon and a simulated hall on free ports, and watch it calibrate itself, then take a survey.

    Parameters
    ----------
    seconds
        Stop this long after the first fix. By default, run until Ctrl-C.
    devices
        How many devices walk about.
    """
    logs.configure("warning")
    with tempfile.TemporaryDirectory(prefix="fpstream-demo-") as folder:
        asyncio.run(_demo(Path(folder, "config.toml"), seconds, max(devices, 1)))


async def _demo(config: Path, seconds: float | None, devices: int) -> None:
    scene, mqtt, listen = (
        fpsim.hall(blockers=14, heading_error_deg=HEADINGS_OFF_DEG),
        Mqtt(embedded_port=free_port()),
        f"127.0.0.1:{free_port()}",
    )
    tables = {
        "mqtt": {"embedded_port": mqtt.embedded_port},
        "map": {"rebuild_every_s": 2},
        "history": {},
        "device": DEVICES,
    }
    zones = [{"id": name, "polygon": polygon} for name, polygon in ZONES.items()]
    config.write_text(
        tomli_w.dumps(tables | {"http": {"listen": listen, "show_truth": True}, "zone": zones} | scene.site_tables())
    )
    print("A simulated 30 x 20 m hall at 60 GHz, with six 8-element APs, echoes and blockers.")
    print(f"The APs' headings are about {HEADINGS_OFF_DEG:g}° off, and there is no survey yet.")
    print(f"Live map:   http://{listen}/")
    print(f"Raw fixes:  mosquitto_sub -h 127.0.0.1 -p {mqtt.embedded_port} -t 'fpstream/fix/#' -v", flush=True)
    process, errors = Process(config, 0), defaultdict[_Map, list[float]](list)
    daemon = asyncio.create_task(process.run())

    async def perform() -> None:
        await process.ready.wait()
        session = Session(fpsim.World(scene, devices), lambda *message: link.publish(*message))
        session.tells_truth = True
        async with connected(mqtt, [(topic, 0) for topic in session.filters], session.receive) as link:
            surveyor = asyncio.create_task(_survey(session))
            try:
                await _narrate(session, seconds, errors)
            finally:
                surveyor.cancel()

    play = asyncio.create_task(perform())
    await asyncio.wait([daemon, play], return_when=asyncio.FIRST_COMPLETED)
    play.cancel()
    process.stop()
    await daemon
    with contextlib.suppress(asyncio.CancelledError):
        await play
    rows = [(*key, len(values), f"{statistics.fmean(values):.2f}") for key, values in sorted(errors.items())]
    show(["map", "scans of traffic", "survey samples", "fixes", "mean true error, m"], rows)


async def _survey(session: Session) -> None:
    points, start = session.world.grid_points(sum(STAGES)), 0
    await session.until(lambda: session.status.get("map_traffic", 0) >= SELF_TAUGHT_SCANS, 600)
    for count in STAGES:
        await asyncio.sleep(2)
        print(f"Surveying {count} places; SLR completes the map from them.", flush=True)
        await session.send(session.world.survey(points[start : start + count]))
        start += count
        await session.until(lambda: session.status.get("map_samples", 0) > 2.5 * start, 600)  # noqa: B023 - awaited here


async def _narrate(session: Session, seconds: float | None, errors: dict[_Map, list[float]]) -> None:
    end_s, maps = math.inf, {0: _Map(0, 0, 0)}
    while time.monotonic() < end_s:
        fixes = [fix for fix in await session.walk(1.0 if errors else 0.2) if fix["true"]]
        live = _Map(*(session.status.get(key, 0) for key in ("map", "map_traffic", "map_samples")))
        maps[live.version] = live
        for fix in fixes:
            if fix["map"] in maps and len(kept := errors[maps[fix["map"]]]) < 100_000:
                kept.append(fix["error_m"])
        if fixes:
            end_s = min(end_s, time.monotonic() + (seconds or math.inf))
            fix = next((fix for fix in reversed(fixes) if fix["device"] == "tag1"), fixes[-1])
            print(
                f"map {fix['map']}  {fix['device']} at ({fix['x']:5.2f}, {fix['y']:5.2f}) ± {fix['r95_m']:.2f} m,"
                f" true error {fix['error_m']:.2f} m;"
                f"  all {len(fixes)} fixes: {statistics.fmean(f['error_m'] for f in fixes):.2f} m",
                flush=True,
            )
