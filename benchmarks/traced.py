"""A ray-traced site as its arrays would hear it: eight elements at half a wavelength, with 32 tones as snapshots."""

import dataclasses
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.layouts import survey_of
from fpstream import Locator
from fpstream.mapping.build import build_map
from fpstream.model.observations import Survey
from fpstream.model.site import Array
from fpstream.offline.scoring import Score, score
from fpstream.pipeline.settings import Settings
from fpstream.tables.site import read_site

ELEMENTS, TONES, BAND_HZ = 8, 32, 1.76e9
SENT_DBM, NOISE_DBM, THRESHOLD_DBM, RSSI_NOISE_DB = 10.0, -90.0, -90.0, 2.0


class Traced:
    def __init__(self, folder: Path, seed: int = 0, *, with_delays: bool = False) -> None:
        self._told = {"tone_spacing_hz": BAND_HZ / (TONES - 1)} if with_delays else {}
        site, table = read_site(folder / "survey.csv", folder / "aps.csv", 1.2)
        self.site = replace(site, aps=tuple(replace(ap, array=Array("ula", ELEMENTS)) for ap in site.aps))
        paths, rng = np.load(folder / "paths.npz"), np.random.default_rng(seed)
        self.xy = paths["point_xyz_m"][:, :2].astype(float)
        self.surveyed = np.linalg.norm(self.xy[:, None] - table.xy, axis=-1).argmin(axis=0)
        self.tested = np.flatnonzero(~paths["is_survey"])

        azimuth = np.radians(paths["azimuth_deg"] - paths["ap_heading_deg"][:, None])
        sine = np.sin(azimuth) * np.cos(np.radians(paths["elevation_deg"]))
        gain = paths["gain"] * (np.cos(azimuth) > 0) * 10 ** ((SENT_DBM - NOISE_DBM) / 20)
        across = np.exp(1j * np.pi * sine[..., None] * np.arange(ELEMENTS))
        along = np.exp(-2j * np.pi * paths["delay_s"][..., None] * np.linspace(-BAND_HZ / 2, BAND_HZ / 2, TONES))
        clean = np.einsum("nap,napm,napt->namt", gain, across, along, optimize=True)
        self._iq = (clean + rng.normal(0, 0.5**0.5, (*clean.shape, 2)) @ (1, 1j)).astype(np.complex64)
        level_db = 10 * np.log10((np.abs(clean) ** 2).mean(axis=(2, 3)) + 1e-9)
        self._rssi_dbm = NOISE_DBM + level_db + rng.normal(0, RSSI_NOISE_DB, level_db.shape)

    def readings(self, row: int) -> dict[str, dict]:
        heard = np.flatnonzero(self._rssi_dbm[row] > THRESHOLD_DBM)
        return {
            self.site.aps[ap].id: {"rssi": float(self._rssi_dbm[row, ap]), "iq": self._iq[row, ap]} | self._told
            for ap in heard
        }

    def survey(self, rows: np.ndarray) -> Survey:
        is_heard = self._rssi_dbm[rows] > THRESHOLD_DBM
        plain = survey_of(self.xy[rows], np.where(is_heard, self._rssi_dbm[rows], np.nan))
        snapshots = [
            {ap: self._iq[row, ap] for ap in np.flatnonzero(its).tolist()}
            for row, its in zip(rows, is_heard, strict=True)
        ]
        spacings_hz = [dict.fromkeys(its, spacing_hz) for spacing_hz in self._told.values() for its in snapshots]
        return dataclasses.replace(plain, snapshots=snapshots, tone_spacings_hz=spacings_hz)

    def scores(self, rows: np.ndarray) -> tuple[Score, Score]:
        """Through the Python API: with the echoes, and with the angles alone."""
        radio_map = build_map(self.site, self.survey(self.surveyed))
        scores = []
        for trust in (radio_map.header.trust, replace(radio_map.header.trust, echo_weight=0.0)):
            locator = Locator(Settings(self.site), radio_map.with_header(trust=trust))
            scores.append(score("", [locator.locate(self.readings(row)) for row in rows], self.survey(rows)))
        return scores[0], scores[1]
