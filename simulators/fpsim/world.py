"""Walking devices and a surveyor in a scene, and the messages that the APs send about them."""

import zlib
from typing import Any

import msgpack
import numpy as np
from msgspec.structs import replace

from fpsim import faults
from fpsim.channel import Channel, Real, Snapshots
from fpsim.scene import Ap, Scene

Message = tuple[str, bytes]  # a topic below the prefix, and its payload
MARGIN_M = 0.5  # kept from the outer walls


class World:
    """Has no clock and no socket: the caller moves time on with `step` and sends what `messages` returns.

    `xy`, `floor`, `speed_m_s` and `offset_db` hold one entry a device, and tests may change them, and `faults`.
    """

    def __init__(self, scene: Scene, devices: int = 3, name: str = "tag") -> None:
        self.scene, self.channel = scene, Channel(scene)
        self.faults = list(scene.faults)
        self.time_s, self.seq = 0.0, 0
        self._rng = np.random.default_rng([scene.seed, 4])
        self._surveyed, self.id_suffix = 0, ""
        self._frozen: dict[str, tuple[Real, Snapshots | None]] = {}
        self.devices = [f"{name}{n}" for n in range(1, devices + 1)]
        self.xy, self._goal = self.random_points(devices), self.random_points(devices)
        self.floor = self._rng.choice(scene.floors, devices)
        self.speed_m_s = np.full(devices, scene.speed_m_s)
        self.offset_db = np.zeros(devices)

    def random_points(self, count: int) -> Real:
        return self.scene.corner_m + self._rng.uniform(MARGIN_M, np.subtract(self.scene.size_m, MARGIN_M), (count, 2))

    def grid_points(self, count: int) -> Real:
        """About `count` points on an even grid, in random order."""
        width, depth = self.scene.size_m
        columns = max(round((count * width / depth) ** 0.5), 1)
        columns = next((n for n in (columns, columns - 1, columns + 1) if n and count % n == 0), columns)
        rows = max(round(count / columns), 1)
        x, y = np.meshgrid((np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * depth / rows)
        return self._rng.permutation(np.column_stack([x.ravel(), y.ravel()]) + self.scene.corner_m)

    def truth(self) -> dict[str, tuple[float, float]]:
        return {device: (x, y) for device, (x, y) in zip(self.devices, self.xy.tolist(), strict=True)}

    def step(self, seconds: float) -> None:
        """Walk each device towards its goal, and give it a new one on arrival."""
        self.time_s += seconds
        self.seq = (self.seq + 1) % 65536
        gap = self._goal - self.xy
        distance, reach = np.linalg.norm(gap, axis=1), self.speed_m_s * seconds
        self.xy += gap * np.minimum(reach / (distance + 1e-12), 1)[:, None]
        self._goal[distance <= reach] = self.random_points(int((distance <= reach).sum()))

    def messages(self, batch: int = 0, epoch_s: float = 0.0, partitions: int = 0) -> list[Message]:
        """What the APs send now: a message a reading, or with `batch` up to that many devices a message.

        With `partitions`, topics start with the partition that a publisher computes for several workers.
        """
        keyed: list[tuple[int, str, dict[str, Any]]] = []
        everyone = np.arange(len(self.devices))
        part = np.array(
            [zlib.crc32(device.encode()) % partitions for device in self.devices] if partitions else 0 * everyone
        )
        shares = [(f"part/{n}/" * bool(partitions), everyone[part == n]) for n in range(partitions or 1)]
        for ap in self.scene.aps:
            wrong = faults.active(self.faults, ap.id, self.time_s)
            if "silent" in wrong:
                continue
            rssi, iq = self._measure(ap, wrong, self.xy, self.floor, self.offset_db)
            if "stuck" in wrong:
                rssi, iq = self._frozen.setdefault(ap.id, (rssi, iq))
            stamp = {"t": epoch_s + self.time_s + wrong.get("clock", 0.0)}
            for root, share in shares:
                topic, heard = f"{root}obs/{ap.id}", ~np.isnan(rssi[share])
                if not heard.any():
                    keyed.append((0, topic, {"devices": []}))
                elif batch:
                    for start in range(0, len(share), batch):
                        rows = share[start : start + batch][heard[start : start + batch]]
                        names = {"devices": [self.devices[row] for row in rows], "seq": [self.seq] * len(rows)}
                        keyed.append((share[start], topic, _reading(rssi, iq, rows) | names | stamp))
                else:
                    single = stamp | {"seq": self.seq}
                    keyed += [
                        (row, f"{topic}/{self.devices[row]}", _reading(rssi, iq, row) | single) for row in share[heard]
                    ]
        return [(topic, msgpack.packb(body)) for _, topic, body in sorted(keyed, key=lambda entry: entry[0])]

    def survey(self, points: Real, repeats: int = 3, floor: int = 0, session: str = "sim") -> list[dict[str, Any]]:
        """Survey samples, `repeats` at each point, ready for msgpack and `survey/sample`."""
        xy = np.repeat(points, repeats, axis=0)
        samples: list[dict[str, Any]] = [
            {
                "id": f"{session}-{number}{self.id_suffix and '-'}{self.id_suffix}",
                "x": x,
                "y": y,
                "floor": floor,
                "session": session,
                "readings": {},
            }
            for number, (x, y) in enumerate(xy.tolist(), self._surveyed)
        ]
        self._surveyed += len(samples)
        for ap in self.scene.aps:
            wrong = faults.active(self.faults, ap.id, self.time_s)
            if "silent" not in wrong:
                rssi, iq = self._measure(ap, wrong, xy, floor, 0.0)
                for row in np.flatnonzero(~np.isnan(rssi)):
                    samples[row]["readings"][ap.id] = _reading(rssi, iq, row)
        return [sample for sample in samples if sample["readings"]]

    def _measure(self, ap: Ap, wrong: dict[str, float], xy: Real, floor: Any, db: Any) -> tuple[Real, Snapshots | None]:
        x, y, z = ap.position
        position, heading_deg = (x + wrong.get("moved", 0), y, z), ap.heading_deg + wrong.get("turned", 0)
        mounted = replace(ap, position=position, heading_deg=heading_deg)
        rssi, iq = self.channel.measure(mounted, xy, floor, db + wrong.get("gain", 0))
        if "drop" in wrong:
            rssi[self._rng.random(len(xy)) < wrong["drop"]] = np.nan
        if iq is not None and "mirrored" in wrong:
            iq = (iq.imag + 1j * iq.real).astype(np.complex64)
        if iq is not None and "corrupt" in wrong:
            hit = self._rng.random(len(xy)) < wrong["corrupt"]
            iq[hit] = self._rng.choice([np.nan, np.inf, 0.0], (int(hit.sum()), 1, 1))
        return rssi, iq


def _reading(rssi: Real, iq: Snapshots | None, rows: Any) -> dict[str, Any]:
    body = {"rssi": rssi[rows].round(2).tolist()}
    return body if iq is None else body | {"iq": iq[rows].astype("<c8").tobytes(), "shape": iq[rows].shape}
