"""Positioning without MQTT: the Python API, and what `locate` and `evaluate` run."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from fpstream.config.schema import Config, Matching, SiteTable
from fpstream.mapping.build import build_map
from fpstream.model.errors import BadMessageError, InputWarning, TableError
from fpstream.model.numeric import Real
from fpstream.model.records import AOA, COV, RSSI, X_M, Y_M, Batch, Fix, Method, Scans, Survey
from fpstream.model.site import AccessPoint
from fpstream.pipeline.step import Pipeline
from fpstream.radiomap.map import ANGLES_AT, RadioMap
from fpstream.storage.files import load_config
from fpstream.tables.aps import read_aps
from fpstream.tables.csvfile import fold, some
from fpstream.tables.scans import Layout, Table, read_table
from fpstream.tracking.filter import LEVEL, R95_M, RAW_CRLB_M, VX, VY
from fpstream.wire.readings import ReadingDecoder

CHUNK_ROWS = 256
COLUMNS = ("x", "y", "floor", "r95_m", "crlb_m", "cov_xx", "cov_xy", "cov_yy", "vx", "vy")
SOURCES = [X_M, Y_M, LEVEL, R95_M, RAW_CRLB_M, COV, COV + 1, COV + 2, VX, VY]


@dataclass(frozen=True, slots=True)
class Located:
    """A row of COLUMNS for each scan, all NaN where there is no fix."""

    values: Real

    def __getitem__(self, name: str) -> Real:
        return self.values[:, COLUMNS.index(name)]


class Locator:
    """A site and its map. `locate` follows each device from call to call, as the daemon does."""

    def __init__(self, config: Config, radio_map: RadioMap) -> None:
        self.config, self.map = config, radio_map
        self._pipeline = Pipeline(config, _raise)
        self._pipeline.use(self._pipeline.prepare(radio_map), 1 if radio_map.header.samples else 0)
        self._decode = ReadingDecoder(config, _raise)

    @classmethod
    def from_config(cls, config: str | Path, survey: str | Path | None = None) -> Self:
        """The site of a config file, with a map from a survey table or else from the APs' poses alone."""
        settings = load_config(Path(config))
        samples = read_table(Path(survey)).indexed_by(settings.site.ap_ids)[0].survey if survey else Survey.empty()
        return cls(settings, build_map(settings.site, samples))

    @classmethod
    def from_tables(
        cls,
        survey: str | Path | None,
        aps: str | Path | None = None,
        method: Method = "posterior",
        device_height_m: float = 1.2,
    ) -> Self:
        config, samples = read_site(Path(survey) if survey else None, Path(aps) if aps else None, device_height_m)
        return cls(config, build_map(config.site, samples)).using(method)

    def using(self, method: Method) -> Self:
        """The same map with another method, and no tracks."""
        return type(self)(msgspec.structs.replace(self.config, matching=Matching(method)), self.map)

    def locate(
        self, readings: Mapping[str, Mapping[str, Any]], device: str = "device", t: float | None = None
    ) -> Fix | None:
        """The fix from one transmission's readings by AP, with the fields that they have on MQTT.

        `iq` may be a complex array (elements, snapshots). With `t` in seconds, the device is tracked. An AP with no
        reading is taken not to have heard it. Raises BadMessageError for a bad reading.
        """
        pipeline, batches = self._pipeline, list[Batch]()
        for ap, reading in readings.items():
            fields = dict(reading)
            if isinstance(iq := fields.get("iq"), np.ndarray):
                fields |= {"iq": iq.astype("<c8").tobytes(), "shape": iq.shape}
            payload = msgspec.msgpack.encode(fields, enc_hook=np.generic.item)
            batches += filter(None, [self._decode(f"{self.config.mqtt.prefix}/obs/{ap}/{device}", payload, t or 0.0)])
        return pipeline.locate_now(device, batches, t)

    def locate_rows(
        self,
        scans: Scans,
        devices: list[str] | None = None,
        t: Real | None = None,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> Located:
        """Rows are independent unless `devices` and `t` are given. `advance` is told of progress."""
        pipeline, out = self._pipeline, np.full((len(scans), len(COLUMNS)), np.nan)
        slot_of = {device: pipeline.tracker.open() for device in set(devices or ())}
        slots = (
            np.array([slot_of[device] for device in devices], np.int64) if devices else np.zeros(len(scans), np.int64)
        )
        about = np.ones((len(scans), 3))
        about[:, 0] = 0.0 if t is None else t
        for rows in _waves(devices or range(len(scans))):
            out[rows] = pipeline.solve(scans.take(rows), slots[rows], about[rows])[1][:, SOURCES]
            advance(len(rows))
        for slot in slot_of.values():
            pipeline.tracker.close(slot)
        found = ~np.isnan(out[:, 0])
        out[found, 2] = np.take(self.map.header.lattice.floors, out[found, 2].astype(int))
        return Located(out)

    def locate_table(
        self, table: Table, *, track: bool = False, advance: Callable[[int], None] = lambda rows: None
    ) -> Located:
        indexed, unknown = table.indexed_by(self.config.site.ap_ids)
        known = indexed.survey.scans
        if len(table.survey.scans.ap) and not len(known.ap):
            raise TableError(
                f"{table.path}: none of its APs, such as {table.ap_ids[0]!r}, is in the survey or the AP table."
            )
        self._warn_of_unusable(table.path, known, unknown)
        if not track:
            return self.locate_rows(known, advance=advance)
        if table.t is None:
            raise TableError(f'{table.path}: --track needs a column "t" with the time in seconds.')
        last: dict[str, float] = {}
        for row, device, t in zip(table.rows, table.devices, table.t.tolist(), strict=True):
            if not t >= last.get(device, -np.inf):
                raise TableError(
                    f'{table.path}, row {row}, column "t": empty, or earlier than that device\'s last row.'
                )
            last[device] = t
        return self.locate_rows(known, table.devices, table.t, advance)

    def _warn_of_unusable(self, path: Path, scans: Scans, unknown: list[str]) -> None:
        header, windows = self.map.header, self.map.cells.windows
        with_angles = np.unique(scans.ap[~np.isnan(scans.values[:, AOA])]).tolist()
        blind = [header.ap_ids[ap] for ap in with_angles if windows[:, ap, ANGLES_AT].max() < 0]
        notes = [f"the readings of {some(unknown)}, which neither the survey nor the AP table has"] * bool(unknown)
        notes += [f"the angles of {some(blind)}, which have no heading_deg and no angles in the survey"] * bool(blind)
        if with_angles and (method := self.config.matching.method) in ("wknn", "knn", "nn"):
            notes += [f"all angles, since {method} uses RSSI alone"] * bool(np.isnan(scans.values[:, RSSI]).all())
        for note in notes:
            warnings.warn(f"{path}: ignoring {note}.", InputWarning, stacklevel=2)


def read_site(
    survey: Path | None, aps: Path | None, device_height_m: float, layout: Layout = Layout()
) -> tuple[Config, Survey]:
    """A site whose APs are those of the AP table and of the survey."""
    points = read_aps(aps, device_height_m) if aps else []
    samples = Survey.empty()
    if survey:
        table, posed = read_table(survey, layout), {fold(ap.id) for ap in points}
        if not len(table.survey.scans.ap) and not points:
            raise TableError(f"{survey}: the survey has no readings.")
        if points and not posed & set(map(fold, table.ap_ids)):
            raise TableError(f"{aps}: none of its APs is in {survey}, which has {table.ap_ids[0]!r}. Use the same ids.")
        points += [AccessPoint(ap) for ap in table.ap_ids if fold(ap) not in posed]
        points.sort(key=lambda ap: fold(ap.id))  # so that the order of columns cannot change a result
        samples = table.indexed_by([ap.id for ap in points])[0].survey
    if not points:
        raise TableError("there is nothing to build a map from. Give --survey, --aps or both.")
    return Config(tuple(points), SiteTable(device_height_m=device_height_m)), samples


def _waves(owners: Iterable[object]) -> list[np.ndarray]:
    """Row numbers in chunks that hold each owner once, and keep each owner's rows in order."""
    seen, turns = Counter[object](), []
    for owner in owners:
        turns.append(seen[owner])
        seen[owner] += 1
    order = np.argsort(turns, kind="stable")
    edges = {*np.cumsum(np.bincount(turns)).tolist(), *range(CHUNK_ROWS, len(order), CHUNK_ROWS)} if turns else set()
    return [rows for rows in np.split(order, sorted(edges)) if len(rows)]


def _raise(_ap: int | None, error: BadMessageError) -> None:
    raise error
