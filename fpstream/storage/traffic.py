"""The sample of traffic as a file in the state folder: NumPy's .npz, with a header as JSON."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fpstream.kinds import KINDS
from fpstream.model.errors import StoreError
from fpstream.model.observations import Observation, Scans, Traffic
from fpstream.model.site import AccessPoint, Site
from fpstream.pipeline.traffic.progress import Progress
from fpstream.radiomap.file import NPZ_DAMAGE
from fpstream.storage.private import write_durably

FILE = "traffic.npz"
FORMAT = 2  # 1 had no sectors
_COLUMNS = "ap", "kind", "value", "variance", "age_s", "signal_size", "sector"


class _Ap(msgspec.Struct):
    configured: AccessPoint
    progress: Progress


class _Header(msgspec.Struct):
    format: int
    aps: list[_Ap]


class Stored(NamedTuple):
    traffic: Traffic
    progress: list[Progress]
    reposed: tuple[int, ...] = ()  # the APs whose pose in the config has changed since


def save(folder: Path, site: Site, stored: Stored) -> None:
    aps = [_Ap(ap, progress) for ap, progress in zip(site.aps, stored.progress, strict=True)]
    scans, buffer = stored.traffic.scans, io.BytesIO()
    columns: dict[str, Any] = {name: scans.observations[name] for name in _COLUMNS}
    np.savez(
        buffer,
        header=np.frombuffer(msgspec.json.encode(_Header(FORMAT, aps)), np.uint8),
        start=scans.start,
        signals=scans.signals,
        velocity=stored.traffic.velocity,
        **columns,
    )
    try:
        write_durably(folder / FILE, buffer.getvalue())
    except OSError as error:
        raise StoreError(f"{folder / FILE} cannot be written: {error.strerror}.") from None


def load(folder: Path, site: Site) -> Stored | None:
    """For the site's APs as they are now. A new one, or one with another array, was neither heard nor silent."""
    if not (path := folder / FILE).exists():
        return None
    try:
        with np.load(path) as arrays:
            header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
            if header.format > FORMAT:
                raise ValueError(f"it has format {header.format}, from a newer fpstream")
            observations = Observation.zeros(len(arrays["ap"]))
            for name in _COLUMNS if header.format > 1 else _COLUMNS[:-1]:
                observations[name] = arrays[name]
            scans = Scans(arrays["start"].astype(np.int64), observations, arrays["signals"].astype(np.complex64))
            return _for_site(site, header.aps, _checked(Traffic(scans, arrays["velocity"].astype(float)), header.aps))
    except NPZ_DAMAGE as error:
        raise StoreError(f"{path} cannot be read ({error}). Its traffic will be gathered anew.") from None


def remove(folder: Path) -> None:
    (folder / FILE).unlink(missing_ok=True)


def _checked(traffic: Traffic, aps: list[_Ap]) -> Traffic:
    """Compiled code trusts these indices."""
    scans, sizes = traffic.scans, traffic.scans.observations["signal_size"]
    elements = np.array([array.size if (array := ap.configured.array) else 1 for ap in aps])
    if not (
        traffic.velocity.shape == (len(scans), 2)
        and (len(scans.owner), scans.start[0]) == (len(sizes), 0)
        and ((scans.ap >= 0) & (scans.kind >= 0) & (scans.kind < len(KINDS)) & (sizes >= 0)).all()
        and not (sizes % elements[scans.ap]).any()
        and (scans.observations["sector"] >= 0).all()
        and sizes.sum() == len(scans.signals)
    ):
        raise ValueError("its arrays do not match")
    return traffic


def _for_site(site: Site, aps: list[_Ap], traffic: Traffic) -> Stored:
    index = {(ap.id, ap.array): n for n, ap in enumerate(site.aps)}
    numbers = np.array([index.get((ap.configured.id, ap.configured.array), -1) for ap in aps])
    scans = traffic.scans.keep(numbers[traffic.scans.ap] >= 0)
    scans.ap[:] = numbers[scans.ap]
    stored = {number: ap for number, ap in zip(numbers.tolist(), aps, strict=True) if number >= 0}
    new = [n for n in range(len(site.aps)) if n not in stored]
    scans = scans.with_unknown(np.repeat(np.arange(len(scans)), len(new)), np.tile(new, len(scans)))
    return Stored(
        traffic=traffic._replace(scans=scans),
        progress=[stored[n].progress if n in stored else Progress() for n in range(len(site.aps))],
        reposed=tuple(n for n, ap in stored.items() if _pose(ap.configured) != _pose(site.aps[n])),
    )


def _pose(ap: AccessPoint) -> tuple[object, ...]:
    return ap.position, ap.heading_deg, ap.floor
