"""The Python API."""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from fpstream.estimators.methods import DEFAULT, Matching
from fpstream.mapping.build import build_map
from fpstream.model.errors import BadMessageError, FpstreamError
from fpstream.model.fixes import Fix
from fpstream.model.observations import Batch, Scans, Survey, Timing, Transmissions
from fpstream.pipeline.settings import Settings, Thinning
from fpstream.pipeline.step import Pipeline
from fpstream.radiomap.map import RadioMap
from fpstream.storage.config_file import load_config
from fpstream.tables.site import read_site, read_survey, read_traffic
from fpstream.wire.batches import bad_id
from fpstream.wire.payloads import is_id
from fpstream.wire.raw import RawReading, Unpacker


class Locator:
    """A site and its map. `locate` follows each device from call to call, as the daemon does."""

    def __init__(self, settings: Settings, radio_map: RadioMap) -> None:
        self.settings = replace(settings, thinning=Thinning())  # a caller who asks for a fix wants one
        self.map = radio_map
        self._unpacker = Unpacker(settings.site.aps, _raise)
        self._index = {ap: n for n, ap in enumerate(settings.site.ap_ids)}

    @classmethod
    def from_config(
        cls, config: str | Path, survey: str | Path | None = None, traffic: str | Path | None = None
    ) -> Self:
        """The site of a config file, with a map from a survey table or else from the APs' poses alone."""
        settings = load_config(Path(config)).pipeline
        samples = read_survey(Path(survey), settings.site) if survey else Survey.empty()
        return cls(settings, build_map(settings.site, samples, traffic=read_traffic(_path(traffic), settings.site)))

    @classmethod
    def from_tables(
        cls,
        survey: str | Path | None,
        aps: str | Path | None = None,
        method: str = DEFAULT,
        device_height_m: float = 1.2,
        traffic: str | Path | None = None,
    ) -> Self:
        matching = _matching(method)
        site, samples = read_site(_path(survey), _path(aps), device_height_m)
        return cls(
            Settings(site, matching=matching), build_map(site, samples, traffic=read_traffic(_path(traffic), site))
        )

    def using(self, method: str) -> Self:
        """The same map with another method, and no tracks."""
        return type(self)(replace(self.settings, matching=_matching(method)), self.map)

    def new_pipeline(self) -> Pipeline:
        pipeline = Pipeline(self.settings, _raise)
        pipeline.use(pipeline.prepare(self.map), 1 if self.map.header.samples or self.map.header.traffic else 0)
        return pipeline

    @cached_property
    def _pipeline(self) -> Pipeline:
        """That of `locate`. Tables run on one of their own, and need not pay for this."""
        return self.new_pipeline()

    def locate(
        self, readings: Mapping[str, Mapping[str, Any]], device: str = "device", t: float | None = None
    ) -> Fix | None:
        """The fix from one transmission's readings by AP, with the fields that they have on MQTT.

        `iq` may be a complex array (elements, snapshots). With `t` in seconds, the device is tracked. An AP with no
        reading is taken not to have heard it. Raises BadMessageError for a bad reading.
        """
        if not is_id(device := str(device)):
            raise BadMessageError("field", bad_id(device))
        if t is not None and not (isinstance(t, Real) and math.isfinite(t)):
            raise BadMessageError("field", f"t is {t!r}. Give a time in seconds, or None")
        if not isinstance(readings, Mapping) or not all(isinstance(fields, Mapping) for fields in readings.values()):
            raise BadMessageError("field", 'readings must map each AP to its fields, as in {"ap1": {"rssi": -60}}')
        time_s = float(t or 0)
        batches = [batch for ap, fields in readings.items() if (batch := self._batch_of(ap, fields, device, time_s))]
        self._pipeline.intake.find_directions(batches)
        heard = [reading for batch in batches for reading in batch.readings]
        scan = [observation for reading in heard for observation in reading.observations]
        signals = np.frombuffer(bytearray().join(reading.signal for reading in heard), np.complex64)
        timings = Timing.array([Timing(time_s)])
        transmission = Transmissions([device], timings, Scans.of([scan], signals), are_timed=t is not None)
        return next(iter(self._pipeline.step(transmission, time_s).fixes), None)

    def _batch_of(self, ap: str, fields: Mapping[str, Any], device: str, time_s: float) -> Batch | None:
        if ap not in self._index:
            raise BadMessageError("field", f"{ap!r} is not an AP of the site")
        plain = dict(fields)
        if isinstance(iq := plain.get("iq"), np.ndarray):
            plain |= {"iq": iq.astype("<c8").tobytes(), "shape": iq.shape}
        try:
            plain = msgspec.to_builtins(plain, builtin_types=[bytes, bytearray, memoryview], enc_hook=np.generic.item)
            raw = msgspec.convert(plain, RawReading, builtin_types=[bytes])
        except (TypeError, msgspec.ValidationError) as error:
            raise BadMessageError("field", f"the reading of {ap}: {error}") from None
        return self._unpacker.batch_of(self._index[ap], device, raw, None, time_s)


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None


def _matching(method: str) -> Matching:
    try:
        return Matching(method)
    except ValueError as error:
        raise FpstreamError(f"{error}.") from None


def _raise(_ap: int | None, error: BadMessageError) -> None:
    raise error
