"""fpstream simulate."""

import math
import secrets
from pathlib import Path

import msgspec

import fpsim
from fpsim.session import Session
from fpstream.cli.common import Count, Positive, run_until_stopped, say
from fpstream.config.schema import Config, Mqtt
from fpstream.model.errors import ConfigError, FpstreamError
from fpstream.service.mqtt.link import connected
from fpstream.storage.config_file import load_config


def simulate(
    scene: Path | None = None,
    *,
    config: Path | None = None,
    url: str | None = None,
    prefix: str | None = None,
    devices: Count = 3,
    rate_hz: Positive = 5.0,
    seconds: Positive | None = None,
    survey_points: Count = 0,
    batch: Count = 0,
    seed: Count | None = None,
) -> None:
    """Publish a simulated site's readings, and optionally a survey of it, to a broker.

    Parameters
    ----------
    scene
        A scene file. By default, an empty hall with the APs of --config, or else the built-in hall.
    config
        A daemon's config, for its broker, prefix and partitions.
    url
        The broker, in place of the config's. With neither, mqtt://127.0.0.1:1883.
    prefix
        The topic prefix, in place of the config's.
    devices
        How many devices walk about.
    rate_hz
        How often each transmits.
    seconds
        Stop after this long.
    survey_points
        First survey this many places on each floor, as session "sim".
    batch
        Send batches of up to this many devices.
    seed
        In place of the scene's.
    """
    settings = load_config(config) if config else None
    try:
        world = fpsim.load_scene(scene) if scene else _scene_of(settings) if settings else fpsim.hall()
        given = {key: value for key, value in (("url", url), ("prefix", prefix)) if value}
        mqtt = msgspec.convert(msgspec.to_builtins(settings.mqtt if settings else Mqtt()) | given, Mqtt)
    except fpsim.SceneError as error:
        raise FpstreamError(f"{error}. Correct the scene; a daemon's config goes after --config.") from None
    except msgspec.ValidationError as error:
        raise FpstreamError(f"{error}.") from None
    world = world if seed is None else msgspec.structs.replace(world, seed=seed)
    partitions = settings.workers.partitions if settings and settings.workers else 0

    async def publish() -> None:
        session = Session(fpsim.World(world, devices), lambda *message: link.publish(*message), mqtt.prefix)
        session.world.id_suffix = secrets.token_hex(3)  # a second survey must not reuse the first one's ids
        async with connected(
            mqtt, [(topic, 1) for topic in session.filters[:2] if survey_points], session.receive
        ) as link:
            if survey_points:
                try:
                    await session.survey(survey_points, timeout_s=120)
                except (TimeoutError, ValueError) as error:
                    raise FpstreamError(f"the survey failed: {error}.") from None
                say(f"Surveyed; map {session.status['map']} is live.")
            say(f"Publishing {devices} simulated devices at {rate_hz:g} Hz. Ctrl-C stops.")
            session.tells_truth = bool(settings and settings.http.show_truth)
            await session.walk(seconds or math.inf, rate_hz, batch, partitions)

    run_until_stopped(publish())


def _scene_of(config: Config) -> fpsim.Scene:
    site = config.site
    if not site.bounds or not all(ap.position and not ap.roll_deg for ap in site.aps):
        raise ConfigError(
            "to simulate a config's site, it needs bounds, and APs with a position and no roll. Give a scene."
        )
    x0, y0, x1, y1 = site.bounds
    aps = [
        {
            key: value
            for key, value in msgspec.to_builtins(ap).items()
            if key in fpsim.scene.MOUNTING and value is not None
        }
        for ap in site.aps
    ]
    scene = {"ap": aps, "corner_m": (x0, y0), "size_m": (x1 - x0, y1 - y0), "device_height_m": site.device_height_m}
    floors = [
        {key: value for key, value in msgspec.to_builtins(floor).items() if value is not None} for floor in site.floors
    ]
    return msgspec.convert(scene | {"floor": floors}, fpsim.Scene)
