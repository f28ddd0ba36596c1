"""The messages that a scene's APs send about its devices, and about a surveyor."""

import json
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgpack
import numpy as np
from msgspec.structs import replace

from fpsim import faults
from fpsim.channel import Channel, Snapshots
from fpsim.crowd import Crowd, Devices
from fpsim.plane import Real
from fpsim.radios import Fields
from fpsim.scene import Ap, Scene

Message = tuple[str, bytes]  # a topic, as `full_topic` takes it, and its payload
_Keyed = tuple[int, Message]  # by its first device
SWITCHED_OFF_DB = -500.0
ESPRESENSE_AGES_S = 1.5, 4.5, 7.5, 10.5, 13.5  # a node reports the mean of the last 15 s


class _Senders(NamedTuple):
    xy: Real
    floor: Any  # these are one for all, or one each
    z: Any
    offset_db: Any = 0.0


class Moment(NamedTuple):
    """The devices as they were when some APs measured them."""

    time_s: float
    seq: int
    aps: Sequence[Ap]
    senders: _Senders


class _Trouble(NamedTuple):
    wrong: dict[str, float]  # the amount of each kind of fault
    mount: str  # the AP in whose place it hangs


class _Packing(NamedTuple):
    batch: int
    epoch_s: float
    shares: dict[str, Any]  # the devices' rows, by the start of their topics


def full_topic(prefix: str, topic: str) -> str:
    """A topic lies below the prefix, unless it starts with a slash."""
    return topic[1:] if topic.startswith("/") else f"{prefix}/{topic}"


class World(Crowd):
    """Has no clock and no socket: the caller moves time on with `step` and sends what `messages` returns."""

    def __init__(self, scene: Scene, devices: Devices = 3, name: str = "tag") -> None:
        super().__init__(scene, devices, name)
        self.channel, self.faults = Channel(scene), list(scene.faults)
        self.seq = 0
        self._network = np.random.default_rng([scene.seed, 5])
        self._surveyed, self.id_suffix = 0, ""
        self._frozen: dict[str, Fields] = {}
        self._off: set[int] = set()

    def switch(self, device: str, *, on: bool) -> None:
        """One that is off is heard by no AP."""
        (self._off.discard if on else self._off.add)(self.row(device))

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

    def arrival_s(self, ap: Ap, time_s: float | None = None) -> float:
        """Of the messages that this AP makes now, or at that time."""
        return faults.arrival_s(self.faults, ap.id, self.time_s if time_s is None else time_s, self._network.random())

    def moment(self, aps: Sequence[Ap] | None = None) -> Moment:
        self._remember()
        senders = _Senders(self.xy.copy(), self.floor.copy(), self.z.copy(), self.offset_db.copy())
        senders.offset_db[list(self._off)] = SWITCHED_OFF_DB
        return Moment(self.time_s, self.seq, self.scene.aps if aps is None else aps, senders)

    def messages(
        self, batch: int = 0, epoch_s: float = 0.0, partitions: int = 0, aps: Sequence[Ap] | None = None
    ) -> list[Message]:
        """What the APs, or some of them, send now: a message a reading, or up to `batch` devices a message.

        With `partitions`, topics start with the partition that a publisher computes for several workers.
        """
        faults.check_aps(self.faults, self.scene.ap_ids)
        moment, packing = self.moment(aps), _Packing(batch, epoch_s, self._shares(partitions))
        keyed = [entry for ap in moment.aps for _, its in self._sent_by(ap, [moment], packing) for entry in its]
        return [message for _, message in sorted(keyed, key=itemgetter(0))]

    def arrivals(self, moments: Sequence[Moment], batch: int, epoch_s: float) -> list[tuple[float, str, bytes]]:
        """The messages of many recent moments at once, which is far quicker. Each comes with its time of arrival."""
        faults.check_aps(self.faults, self.scene.ap_ids)
        arrivals, packing = [], _Packing(batch, epoch_s, self._shares(0))
        for ap in self.scene.aps:
            its_moments = [moment for moment in moments if any(due is ap for due in moment.aps)]
            for moment, keyed in self._sent_by(ap, its_moments, packing):
                at_s = epoch_s + self.arrival_s(ap, moment.time_s)
                arrivals += [(at_s, *message) for _, message in keyed]
        return arrivals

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
        faults.check_aps(self.faults, self.scene.ap_ids)
        for ap in self.scene.aps:
            if "silent" not in (trouble := self._trouble(ap, self.time_s)).wrong:
                fields = self._measure(ap, trouble, _Senders(xy, floor, z))
                for row in np.flatnonzero(~np.isnan(fields["rssi"])):
                    samples[row]["readings"][ap.id] = self._reading(ap, fields, row)
        return [sample for sample in samples if sample["readings"]]

    def _shares(self, partitions: int) -> dict[str, Any]:
        if not partitions:
            return {"": np.arange(len(self.devices))}
        part = np.array([zlib.crc32(device.encode()) % partitions for device in self.devices])
        return {f"part/{n}/": np.flatnonzero(part == n) for n in range(partitions)}

    def _trouble(self, ap: Ap, time_s: float) -> _Trouble:
        return _Trouble(faults.active(self.faults, ap.id, time_s), faults.swapped_with(self.faults, ap.id, time_s))

    def _sent_by(self, ap: Ap, moments: Sequence[Moment], packing: _Packing) -> Iterator[tuple[Moment, list[_Keyed]]]:
        """Moments in a row at which the AP has the same faults are measured together."""
        for trouble, run in groupby(moments, lambda moment: self._trouble(ap, moment.time_s)):
            if "silent" in trouble.wrong:
                continue
            alike = list(run)
            measured, count = self._measure_devices(ap, trouble, alike), len(alike[0].senders.xy)
            for n, moment in enumerate(alike):
                fields = {name: values[n * count : (n + 1) * count] for name, values in measured.items()}
                if "stuck" in trouble.wrong:
                    fields = self._frozen.setdefault(ap.id, fields)
                yield moment, self._packed(ap, fields, moment, trouble.wrong.get("clock", 0.0), packing)

    def _measure_devices(self, ap: Ap, trouble: _Trouble, moments: list[Moment]) -> Fields:
        devices = _Senders._make(map(np.concatenate, zip(*(moment.senders for moment in moments), strict=True)))
        fields = self._measure(ap, trouble, devices)
        if ap.espresense:
            past = [np.vstack([self.where(its.time_s - age_s) for its in moments]) for age_s in ESPRESENSE_AGES_S]
            levels = np.array([self._measure(ap, trouble, devices._replace(xy=xy))["rssi"] for xy in past])
            fields["rssi"] = np.where(np.isnan(levels), fields["rssi"], levels).mean(axis=0)
        return fields

    def _packed(self, ap: Ap, fields: Fields, moment: Moment, clock_s: float, packing: _Packing) -> list[_Keyed]:
        if ap.espresense:
            return list(self._as_espresense(ap, fields["rssi"]))
        stamps = {"t": packing.epoch_s + moment.time_s + clock_s, "seq": moment.seq}
        stamp: dict[str, Any] = {name: stamps[name] for name in ap.stamps}
        shares = packing.shares.items()
        return [
            entry for root, share in shares for entry in self._as_native(root, ap, fields, share, packing.batch, stamp)
        ]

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
                    body["seq"] = [stamp["seq"]] * len(rows)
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

    def _measure(self, ap: Ap, trouble: _Trouble, senders: _Senders) -> Fields:
        wrong, mount_id = trouble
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
