"""What an AP's own radio makes of the paths that reach it: an angle, a time of flight, or a sweep of sectors."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from fpsim.plane import Real
from fpsim.scene import Ap, Scene

Fields = dict[str, Any]  # by their names on the wire, each with a row for each device

MOODS = 0.6  # the spread of the logarithm of a reading's own noise
DETECTED_DB = 12.0  # under the strongest path, down to which a receiver finds the first one
SLOWED_M_A_DB = 0.04  # what weakens a path also holds it up
LATE_SHARE = 0.1  # of ranges, that lock on to something later
SWEEP_ELEMENTS, SWEEP_HALF_DEG, SWEEP_PHASE_ERROR_RAD = 16, 60.0, 0.5
SWEEP_BACK_DB = 15.0


class Paths(NamedTuple):
    """From N devices to one AP, the direct one first."""

    local: Real  # (N, P, 3) where each seems to come from, in the AP's frame
    amplitude: Real  # (N, P) in √mW
    obstruction_db: Real  # (N,) of the direct one

    @property
    def length_m(self) -> Real:
        return np.asarray(np.linalg.norm(self.local, axis=-1))


class Radio:
    """Its own errors are drawn once."""

    def __init__(self, scene: Scene, ap: Ap) -> None:
        self._scene, self._ap = scene, ap
        self._rng = np.random.default_rng([scene.seed, 8, zlib.crc32(ap.id.encode())])
        self.range_offset_m = self._rng.normal(0, scene.range_offset_m)
        aims = np.sin(np.radians(np.linspace(-SWEEP_HALF_DEG, SWEEP_HALF_DEG, ap.sectors)))
        quarter_turns = np.round(2 * np.outer(np.arange(SWEEP_ELEMENTS), aims))  # its phase shifters have two bits
        errors_rad = self._rng.normal(0, SWEEP_PHASE_ERROR_RAD, (SWEEP_ELEMENTS, 1))
        self._weights = np.exp(1j * (errors_rad - np.pi / 2 * quarter_turns))

    def fields(self, paths: Paths) -> Fields:
        makers = {"aoa": self._angles, "range": self._range, "beams": self._sweep}
        return {name: its for sent in self._ap.sends if sent in makers for name, its in makers[sent](paths).items()}

    def _noisy(self, name: str, values: Real, noise: float) -> Fields:
        spread = noise * self._rng.lognormal(0, MOODS, len(values))
        told = {f"{name}_sd": spread * self._scene.told_sd_share} if self._ap.tells_sd else {}
        return {name: values + self._rng.normal(0, spread)} | told

    def _angles(self, paths: Paths) -> Fields:
        """Of the strongest path."""
        strongest = paths.local[np.arange(len(paths.local)), paths.amplitude.argmax(axis=1)]
        x, y, z = (strongest / np.linalg.norm(strongest, axis=1, keepdims=True)).T
        noise_deg = self._scene.angle_noise_deg
        if self._ap.array and self._ap.array.kind == "ula":
            return self._noisy("aoa", np.degrees(np.arcsin(y)), noise_deg)
        fields = self._noisy("aoa", np.degrees(np.arctan2(y, x)), noise_deg)
        fields |= self._noisy("elevation", np.degrees(np.arcsin(z)), noise_deg)
        return fields | {"elevation": fields["elevation"].clip(-90, 90)}

    def _range(self, paths: Paths) -> Fields:
        """Of the first path that is strong enough."""
        scene, length_m = self._scene, paths.length_m
        length_m[:, 0] += SLOWED_M_A_DB * paths.obstruction_db
        is_found = paths.amplitude >= paths.amplitude.max(axis=1, keepdims=True) * 10 ** (-DETECTED_DB / 20)
        first_m = np.where(is_found, length_m, np.inf).min(axis=1)
        late_m = (self._rng.random(len(first_m)) < LATE_SHARE) * self._rng.exponential(scene.range_tail_m, len(first_m))
        return self._noisy("range", first_m + late_m + self.range_offset_m, scene.range_noise_m)

    def _sweep(self, paths: Paths) -> Fields:
        """Over a wide band the paths' powers add, and so does the noise."""
        scene, towards = self._scene, paths.local / paths.length_m[..., None]
        responses = np.exp(1j * np.pi * towards[..., 1:2] * np.arange(SWEEP_ELEMENTS))
        power_mw = paths.amplitude**2 * 10 ** (-SWEEP_BACK_DB * (towards[..., 0] < 0) / 10)
        total_mw = np.einsum("np,nps->ns", power_mw, np.abs(responses @ self._weights) ** 2) / SWEEP_ELEMENTS
        beams_db = 10 * np.log10(total_mw / 10 ** (scene.noise_dbm / 10) + 1)
        beams_db += self._rng.normal(0, scene.sweep_noise_db, beams_db.shape)
        beams_db += self._rng.normal(0, scene.sweep_gain_db, (len(beams_db), 1))
        return {"beams": np.where(self._rng.random(beams_db.shape) < scene.lost_sectors, np.nan, beams_db)}
