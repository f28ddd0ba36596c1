"""Walking devices and a surveyor in a scene, and the messages that the APs send about them."""

import json
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgpack
import numpy as np
from msgspec.structs import replace

from fpsim import faults, plane
from fpsim.channel import Channel, Snapshots
from fpsim.floors import MARGIN_M, is_walkable
from fpsim.plane import Real
from fpsim.radios import Fields
from fpsim.scene import Ap, Scene, SceneError

Message = tuple[str, bytes]  # a topic, as `full_topic` takes it, and its payload
_Keyed = tuple[int, Message]  # by its first device
TRIES = 1000  # to find a place on a floor
TRAIL = 1000  # moments whose positions are remembered
ESPRESENSE_AGES_S = 1.5, 4.5, 7.5, 10.5, 13.5  # a node reports the mean of the last 15 s


class _Step(NamedTuple):
    time_s: float
    xy: Real


class _Senders(NamedTuple):
    xy: Real
    floor: Any  # these are one for all, or one each
    z: Any
    offset_db: Any = 0.0


def full_topic(prefix: str, topic: str) -> str:
    """A topic lies below the prefix, unless it starts with a slash."""
    return topic[1:] if topic.startswith("/") else f"{prefix}/{topic}"


class World:
    """Has no clock and no socket: the caller moves time on with `step` and sends what `messages` returns.

    `xy`, `z`, `floor`, `speed_m_s` and `offset_db` hold one entry a device, and tests may change them, and `faults`.
    """

    def __init__(self, scene: Scene, devices: int = 3, name: str = "tag") -> None:
        self.scene, self.channel = scene, Channel(scene)
        self.faults = list(scene.faults)
        self.time_s, self.seq = 0.0, 0
        self._rng = np.random.default_rng([scene.seed, 4])
        self._network = np.random.default_rng([scene.seed, 5])
        self._surveyed, self.id_suffix = 0, ""
        self._frozen: dict[str, Fields] = {}
        self._trail: deque[_Step] = deque(maxlen=TRAIL)
        self.devices = [f"{name}{n}" for n in range(1, devices + 1)]
        self.xy, self._goal = self.random_points(devices), self.random_points(devices)
        self._other_end: dict[int, Real] = {}  # of the devices that pace
        self.floor = self._rng.choice(scene.floors, devices)
        if scene.floor_tables:
            self.scatter()
            self._goal = self._random_places(np.ones(devices, bool))
        self.z = np.full(devices, scene.device_height_m)
        self.speed_m_s = np.full(devices, scene.speed_m_s)
        self.offset_db = np.zeros(devices)

    def random_points(self, count: int, floor: int = 0) -> Real:
        xy, is_wanting = np.empty((count, 2)), np.ones(count, bool)
        for _ in range(TRIES):
            drawn = self._rng.uniform(MARGIN_M, np.subtract(self.scene.size_m, MARGIN_M), (int(is_wanting.sum()), 2))
            xy[is_wanting] = drawn + self.scene.corner_m
            is_wanting[is_wanting] = ~is_walkable(self.scene, xy[is_wanting], floor)
            if not is_wanting.any():
                return xy
        raise SceneError(f"floor {floor} has next to no room to walk in")

    def scatter(self) -> None:
        """Put each device somewhere else on its floor."""
        self.xy = self._random_places(np.ones(len(self.devices), bool))

    def grid_points(self, count: int, floor: int = 0) -> Real:
        """An even grid with about `count` points in the room, less those where nobody can be, in random order."""
        width, depth = self.scene.size_m
        if outline := self.scene.outline:
            xs, ys = np.transpose(outline)
            count = round(count * width * depth / abs(xs @ np.roll(ys, 1) - ys @ np.roll(xs, 1)) * 2)
        columns = max(round((count * width / depth) ** 0.5), 1)
        columns = next((n for n in (columns, columns - 1, columns + 1) if n and count % n == 0), columns)
        rows = max(round(count / columns), 1)
        x, y = np.meshgrid((np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * depth / rows)
        xy = np.column_stack([x.ravel(), y.ravel()]) + self.scene.corner_m
        return self._rng.permutation(xy[is_walkable(self.scene, xy, floor)])

    def pace(self, device: int, start: Real, end: Real) -> None:
        """Have one device walk to and fro."""
        self.xy[device], self._goal[device], self._other_end[device] = start, end, np.array(start, float)

    def truth(self) -> dict[str, tuple[float, float]]:
        return {device: (x, y) for device, (x, y) in zip(self.devices, self.xy.tolist(), strict=True)}

    def where(self, time_s: float) -> Real:
        """(devices, 2) positions at an earlier time, between those that messages were made at."""
        if not self._trail or time_s > self._trail[-1].time_s:
            return self.xy
        index = bisect_left(self._trail, time_s, key=attrgetter("time_s"))
        before, after = self._trail[max(index - 1, 0)], self._trail[index]
        share = (time_s - before.time_s) / (after.time_s - before.time_s) if index else 0.0
        return before.xy + share * (after.xy - before.xy)

    def step(self, seconds: float) -> None:
        """Start the next transmission, that much later."""
        self.seq = (self.seq + 1) % 65536
        self._move(seconds)

    def round(self, seconds: float) -> Iterator[list[Ap]]:
        """Like `step`, but stops at each moment at which some APs measure, and yields those."""
        self.step(0.0)
        due = [ap for ap in self.scene.aps if self.seq % ap.every == 0]
        left = 1.0
        for phase in sorted({0.0, *(ap.phase for ap in due)}, reverse=True):
            self._move((left - phase) * seconds)
            left = phase
            yield [ap for ap in due if ap.phase == phase]

    def arrival_s(self, ap: Ap) -> float:
        """Of the messages that this AP makes now."""
        return faults.arrival_s(self.faults, ap.id, self.time_s, self._network.random())

    def messages(
        self, batch: int = 0, epoch_s: float = 0.0, partitions: int = 0, aps: Sequence[Ap] | None = None
    ) -> list[Message]:
        """What the APs, or some of them, send now: a message a reading, or up to `batch` devices a message.

        With `partitions`, topics start with the partition that a publisher computes for several workers.
        """
        if self._trail and (self._trail[-1].xy.shape != self.xy.shape):
            self._trail.clear()
        self._trail.append(_Step(self.time_s, self.xy.copy()))
        everyone = np.arange(len(self.devices))
        part = np.array(
            [zlib.crc32(device.encode()) % partitions for device in self.devices] if partitions else 0 * everyone
        )
        shares = {f"part/{n}/" * bool(partitions): everyone[part == n] for n in range(partitions or 1)}
        keyed: list[_Keyed] = []
        for ap in self.scene.aps if aps is None else aps:
            wrong = faults.active(self.faults, ap.id, self.time_s)
            if "silent" in wrong:
                continue
            fields = self._measure_devices(ap, wrong)
            if ap.espresense:
                keyed += self._as_espresense(ap, fields["rssi"])
                continue
            stamps = {"t": epoch_s + self.time_s + wrong.get("clock", 0.0), "seq": self.seq}
            stamp: dict[str, Any] = {name: stamps[name] for name in ap.stamps}
            for root, share in shares.items():
                keyed += self._as_native(root, ap, fields, share, batch, stamp)
        return [message for _, message in sorted(keyed, key=lambda entry: entry[0])]

    def survey(
        self, points: Real, repeats: int = 3, floor: int = 0, session: str = "sim", z: float | None = None
    ) -> list[dict[str, Any]]:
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
            | ({} if z is None else {"z": z})
            for number, (x, y) in enumerate(xy.tolist(), self._surveyed)
        ]
        self._surveyed += len(samples)
        for ap in self.scene.aps:
            wrong = faults.active(self.faults, ap.id, self.time_s)
            if "silent" not in wrong:
                fields = self._measure(ap, wrong, _Senders(xy, floor, z))
                for row in np.flatnonzero(~np.isnan(fields["rssi"])):
                    samples[row]["readings"][ap.id] = self._reading(ap, fields, row)
        return [sample for sample in samples if sample["readings"]]

    def _random_places(self, chosen: plane.Mask) -> Real:
        """For those devices, each on its own floor."""
        xy, floor = self.random_points(int(chosen.sum())), self.floor[chosen]
        for table in self.scene.floor_tables:
            xy[floor == table.number] = self.random_points(int((floor == table.number).sum()), table.number)
        return xy

    def _move(self, seconds: float) -> None:
        """Walk each device towards its goal, and give it a new one on arrival."""
        self.time_s += seconds
        for floor in self.scene.floors:  # whoever would walk through a wall picks another goal, and meanwhile waits
            if edges := self.scene.edges(floor):
                is_barred = (self.floor == floor) & (plane.crossings(self.xy, self._goal, edges) > 0)
                self._goal[is_barred] = self.xy[is_barred]
        gap = self._goal - self.xy
        distance, reach = np.linalg.norm(gap, axis=1), self.speed_m_s * seconds
        self.xy += gap * np.minimum(reach / (distance + 1e-12), 1)[:, None]
        self._goal[distance <= reach] = self._random_places(distance <= reach)
        for device in self._other_end.keys() & set(np.flatnonzero(distance <= reach).tolist()):
            self._goal[device], self._other_end[device] = self._other_end[device], self.xy[device].copy()

    def _measure_devices(self, ap: Ap, wrong: dict[str, float]) -> Fields:
        devices = _Senders(self.xy, self.floor, self.z, self.offset_db)
        fields = self._measure(ap, wrong, devices)
        if ap.espresense:
            past = [devices._replace(xy=self.where(self.time_s - age_s)) for age_s in ESPRESENSE_AGES_S]
            levels = np.array([self._measure(ap, wrong, then)["rssi"] for then in past])
            fields["rssi"] = np.where(np.isnan(levels), fields["rssi"], levels).mean(axis=0)
        return self._frozen.setdefault(ap.id, fields) if "stuck" in wrong else fields

    def _as_espresense(self, ap: Ap, rssi: Real) -> Iterator[_Keyed]:
        for row in np.flatnonzero(~np.isnan(rssi)).tolist():
            body = {"id": self.devices[row], "rssi": round(float(rssi[row]), 2)}
            yield row, (f"/espresense/devices/{self.devices[row]}/{ap.id}", json.dumps(body).encode())

    def _as_native(
        self, root: str, ap: Ap, fields: Fields, share: Any, batch: int, stamp: dict[str, Any]
    ) -> Iterator[_Keyed]:
        topic, heard = f"{root}obs/{ap.id}", ~np.isnan(fields["rssi"][share])
        if not heard.any():
            yield 0, (topic, msgpack.packb({"devices": []}))
        elif batch:
            for start in range(0, len(share), batch):
                rows = share[start : start + batch][heard[start : start + batch]]
                body = self._reading(ap, fields, rows) | stamp | {"devices": [self.devices[row] for row in rows]}
                if "seq" in stamp:
                    body["seq"] = [self.seq] * len(rows)
                yield share[start], (topic, msgpack.packb(body))
        else:
            for row in share[heard]:
                yield row, (f"{topic}/{self.devices[row]}", msgpack.packb(self._reading(ap, fields, row) | stamp))

    def _reading(self, ap: Ap, fields: Fields, rows: Any) -> dict[str, Any]:
        """Of one device, or of a batch."""
        body: dict[str, Any] = {}
        for name, values in fields.items():
            if name == "iq":
                body |= {"iq": values[rows].astype("<c8").tobytes(), "shape": values[rows].shape}
                body |= {"tone_spacing_hz": self.scene.tone_spacing_hz} if self.scene.tone_spacing_hz else {}
            elif name == "beams":
                body[name] = np.ma.masked_invalid(values[rows].round(2)).tolist()
            elif name != "rssi" or "rssi" in ap.sends:
                body[name] = values[rows].round(2).tolist()
        return body

    def _measure(self, ap: Ap, wrong: dict[str, float], senders: _Senders) -> Fields:
        mount_id = faults.swapped_with(self.faults, ap.id, self.time_s)
        mount = next(other for other in self.scene.aps if other.id == mount_id) if mount_id != ap.id else ap
        x, y, z = mount.position
        position, heading_deg = (x + wrong.get("moved", 0), y, z), mount.heading_deg + wrong.get("turned", 0)
        mounted = replace(ap, position=position, heading_deg=heading_deg)
        offset_db = senders.offset_db + wrong.get("gain", 0)
        fields = self.channel.receive(mounted, senders.xy, senders.floor, offset_db, senders.z)
        if "drop" in wrong:
            fields["rssi"][self._rng.random(len(senders.xy)) < wrong["drop"]] = np.nan
        if "range" in fields:
            fields["range"] += wrong.get("range_offset", 0)
        if "iq" in fields:
            fields["iq"] = self._spoiled(fields["iq"], ap, wrong)
        return fields

    def _spoiled(self, iq: Snapshots, ap: Ap, wrong: dict[str, float]) -> Snapshots:
        if "replaced" in wrong:
            turns = np.random.default_rng([self.scene.seed, 7, zlib.crc32(ap.id.encode())]).random((iq.shape[1], 1))
            iq = (iq * np.exp(2j * np.pi * turns)).astype(np.complex64)
        if "miswired" in wrong:
            iq = iq[:, np.r_[1 : iq.shape[1] : 2, 0 : iq.shape[1] : 2]]
        if "mirrored" in wrong:
            iq = (iq.imag + 1j * iq.real).astype(np.complex64)
        if "corrupt" in wrong:
            hit = self._rng.random(len(iq)) < wrong["corrupt"]
            iq[hit] = self._rng.choice([np.nan, np.inf, 0.0], (int(hit.sum()), 1, 1))
        return iq
