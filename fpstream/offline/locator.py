"""The Python API."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.error_bound import expected_error_m
from fpstream.estimators.methods import DEFAULT, Matching
from fpstream.kinds import SENT_KINDS
from fpstream.mapping.build import build_map
from fpstream.model.errors import BadMessageError, FpstreamError, MapError
from fpstream.model.fixes import Fix
from fpstream.model.limits import MAX_HEIGHT_M
from fpstream.model.observations import Batch, Scans, Survey, Timing, Transmissions
from fpstream.offline.plain import raw_of, readings_of
from fpstream.offline.stored import stored_map, stored_survey
from fpstream.pipeline.settings import Settings, Thinning
from fpstream.pipeline.step import Pipeline
from fpstream.radiomap.labelled import Labelled, chance_of_hearing, expected, labelled
from fpstream.radiomap.map import RadioMap
from fpstream.storage.config_file import load_config
from fpstream.tables.layout import Layout
from fpstream.tables.site import read_site, read_survey, read_traffic
from fpstream.wire.batches import bad_id
from fpstream.wire.payloads import is_id
from fpstream.wire.raw import Unpacker

OF_THE_SITE: dict[str, Callable[[RadioMap], np.ndarray]] = {
    "error": expected_error_m,
    "support": lambda radio_map: radio_map.cells.support,
    "prior": lambda radio_map: np.exp(radio_map.cells.log_prior),
}


class Locator:
    """A site and its map. `locate` follows each device from call to call, as the daemon does."""

    def __init__(
        self,
        settings: Settings,
        radio_map: RadioMap,
        survey: Callable[[], Survey] = Survey.empty,
        version: int | None = None,
    ) -> None:
        self.settings = replace(settings, thinning=Thinning())  # a caller who asks for a fix wants one
        self.map, self._survey = radio_map, survey
        self._version = int(bool(radio_map.header.samples or radio_map.header.traffic)) if version is None else version
        self.aps = settings.site.ap_ids
        self._unpacker = Unpacker(settings.site.aps, _raise)
        self._index = {ap: n for n, ap in enumerate(settings.site.ap_ids)}

    @classmethod
    def from_config(
        cls, config: str | Path, survey: str | Path | None = None, traffic: str | Path | None = None
    ) -> Self:
        """The site of a config file, with a map from a survey table or else from the APs' poses alone."""
        settings = load_config(Path(config)).pipeline
        samples = (
            read_survey(Path(survey), settings.site, Layout().about(settings.origin)) if survey else Survey.empty()
        )
        return cls(
            settings,
            build_map(settings.site, samples, traffic=read_traffic(_path(traffic), settings.site)),
            lambda: samples,
        )

    @classmethod
    def from_state(cls, config: str | Path, version: int | None = None) -> Self:
        """The site of a config file, with the newest map that its daemon has stored, or with that version."""
        loaded = load_config(Path(config))
        if not (stored := stored_map(loaded, version)):
            raise MapError("the daemon had nothing to build that map from. Add a survey, or give the APs positions.")
        radio_map, version = stored
        return cls(loaded.pipeline, radio_map.for_site(loaded.site), lambda: stored_survey(loaded), version)

    @classmethod
    def from_tables(
        cls,
        survey: str | Path | None,
        aps: str | Path | None = None,
        method: str = DEFAULT,
        device_height_m: float | None = None,
        traffic: str | Path | None = None,
    ) -> Self:
        matching = _matching(method)
        if device_height_m is not None and not 0 <= device_height_m <= MAX_HEIGHT_M:
            raise FpstreamError(f"device_height_m is {device_height_m}. Give 0 to {MAX_HEIGHT_M:g} metres.")
        site, samples = read_site(_path(survey), _path(aps), device_height_m)
        return cls(
            Settings(site, matching=matching),
            build_map(site, samples, traffic=read_traffic(_path(traffic), site)),
            lambda: samples,
        )

    def using(self, method: str) -> Self:
        """The same map with another method, and no tracks."""
        return type(self)(replace(self.settings, matching=_matching(method)), self.map, self._survey, self._version)

    def samples(self) -> list[dict[str, Any]]:
        """The survey, with the fields that its samples have on MQTT."""
        survey = self._survey()
        heights_m = [None if math.isnan(z) else z for z in survey.heights_m.tolist()]
        columns = (
            survey.xy.tolist(),
            survey.floor.tolist(),
            heights_m,
            survey.sessions,
            readings_of(survey.scans, self.aps),
        )
        return [
            {"x": x, "y": y, "floor": floor, "z": z, "session": session, "readings": readings}
            for (x, y), floor, z, session, readings in zip(*columns, strict=True)
        ]

    def layer(self, name: str, ap: str | None = None) -> Labelled:
        """One of the map's arrays."""
        radio_map, kinds = self.map, {kind.name: kind for kind in SENT_KINDS}
        if name in OF_THE_SITE:
            return labelled(radio_map, OF_THE_SITE[name](radio_map))
        kind = kinds.get(str(name).removesuffix("_sd"))
        if not kind and name != "heard":
            names = ", ".join([*OF_THE_SITE, "heard", *kinds])
            raise FpstreamError(f"there is no layer {name!r}. Use {names}, or one of the last with _sd.")
        if not isinstance(ap, str) or ap not in self._index:
            raise FpstreamError(f"the layer {name!r} needs one of the site's APs, such as {self.aps[0]!r}.")
        if not kind:
            return labelled(radio_map, chance_of_hearing(radio_map, self._index[ap]))
        values = expected(radio_map, self._index[ap], kind, "mean" if name == kind.name else "variance")
        return labelled(radio_map, values if name == kind.name else np.sqrt(values))

    def new_pipeline(self) -> Pipeline:
        pipeline = Pipeline(self.settings, _raise)
        pipeline.use(pipeline.prepare(self.map), self._version)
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
        raw = raw_of(ap, fields)
        if raw and raw.beams:
            self.map.header.check_sweep(ap, raw.beams)
        return raw and self._unpacker.batch_of(self._index[ap], device, raw, None, time_s)


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None


def _matching(method: str) -> Matching:
    try:
        return Matching(method)
    except ValueError as error:
        raise FpstreamError(f"{error}.") from None


def _raise(_ap: int | None, error: BadMessageError) -> None:
    raise error
