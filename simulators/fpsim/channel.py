"""What each AP receives, computed from the length of every path to every element."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsim import floors
from fpsim.plane import Real, crossing
from fpsim.radios import Fields, Paths, Radio
from fpsim.scene import Ap, Scene, Wall

Snapshots = NDArray[np.complex64]

LIGHT_M_S = 299_792_458.0
SHADOW_WAVES = 48  # random plane waves whose sum is a Gaussian field with the scene's correlation length
FADING_LENGTH_M = 0.1
BACK_LOBE_DB = 20.0  # a line array is built on a panel that shields its back


class Channel:
    """The direct path and one echo from each wall, all coherent, with the scene's errors drawn once."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._wavelength_m = LIGHT_M_S / 1e9 / scene.frequency_ghz
        self._mirrors = [*scene.outer_walls, *scene.walls]
        self._obstacles = self._mirrors if scene.outline else scene.walls  # a rectangle hides no part of itself
        rng = np.random.default_rng([scene.seed, 2])
        self._noise = np.random.default_rng([scene.seed, 3])
        self.heading_errors_deg = {ap.id: rng.normal(0, scene.heading_error_deg) for ap in scene.aps}
        self.radios = {ap.id: Radio(scene, ap) for ap in scene.aps}
        self._waves, self.element_errors = {}, {}
        for ap in scene.aps:
            numbers = rng.normal(0, 1 / scene.shadowing_length_m, (2, SHADOW_WAVES))
            self._waves[ap.id] = numbers, rng.uniform(0, 2 * np.pi, SHADOW_WAVES)
            size = len(ap.array.layout()) if ap.array else 1
            gain_db, phase_deg = rng.normal(0, scene.gain_error_db, size), rng.normal(0, scene.phase_error_deg, size)
            self.element_errors[ap.id] = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))

    def measure(self, ap: Ap, xy: Real) -> tuple[Real, Snapshots | None]:
        """The RSSI and the snapshots alone."""
        fields = self.receive(ap, xy)
        return fields["rssi"], fields.get("iq")

    def receive(self, ap: Ap, xy: Real, floor: Any = 0, offset_db: Any = 0.0, z: Any = None) -> Fields:
        """What the AP measures of devices at xy (N, 2). There is always an `rssi`, with NaN where it hears nothing."""
        scene = self.scene
        paths = self._arrivals(ap, xy, floor, offset_db, scene.device_height_m if z is None else z)
        # RSSI is taken over a wide band, where the paths' powers add.
        rssi = 10 * np.log10((paths.amplitude**2).sum(axis=1)) + self._noise.normal(0, scene.rssi_noise_db, len(xy))
        weakest_dbm = scene.sensitivity_dbm if ap.sensitivity_dbm is None else ap.sensitivity_dbm
        is_heard = (rssi >= weakest_dbm) & (paths.length_m[:, 0] <= scene.range_m)
        fields = {"rssi": np.where(is_heard, rssi.clip(max=0), np.nan)} | self.radios[ap.id].fields(paths)
        if ap.array and "iq" in ap.sends:
            fields["iq"] = self._snapshots(np.array(ap.array.layout()), self.element_errors[ap.id], paths)
        return fields

    def _arrivals(self, ap: Ap, xy: Real, floor: Any, offset_db: Any, z: Any) -> Paths:
        scene = self.scene
        images, loss_db = self._paths(np.array(ap.position[:2]), xy)
        obstruction_db = loss_db[:, 0].copy()
        height = np.broadcast_to(z + floors.elevations_m(scene, floor) - floors.elevations_m(scene, ap.floor), len(xy))
        offsets = np.dstack([images, np.broadcast_to(height[:, None], loss_db.shape)]) - ap.position
        if scene.floor_echo_loss_db is not None:
            under_the_floor = offsets[:, :1] - np.multiply.outer(np.atleast_2d(z).T, (0, 0, 2))
            offsets = np.hstack([offsets, under_the_floor])
            loss_db = np.hstack([loss_db, loss_db[:, :1] + scene.floor_echo_loss_db])
        local = offsets @ _axes(ap.heading_deg + self.heading_errors_deg[ap.id], ap.tilt_deg, ap.roll_deg).T
        if ap.array and ap.array.kind == "ula":
            loss_db += BACK_LOBE_DB * (local[..., 0] < 0)

        shadow_db = scene.shadowing_db * self._field(ap, xy)
        if scene.fading_db:
            shadow_db += scene.fading_db * self._field(ap, xy * scene.shadowing_length_m / FADING_LENGTH_M)
        decks_db = floors.decks_between(scene, ap, xy, floor, z) * scene.floor_loss_db
        sent_dbm = scene.power_dbm + ap.gain_db + offset_db + shadow_db - decks_db
        loss_db += 20 * np.log10(4 * np.pi / self._wavelength_m)
        loss_db += 10 * scene.path_loss_exponent * np.log10(np.maximum(np.linalg.norm(offsets, axis=-1), 0.1))
        return Paths(local, 10 ** ((sent_dbm[:, None] - loss_db) / 20), obstruction_db + decks_db)

    def _snapshots(self, layout: Real, errors: Any, paths: Paths) -> Snapshots:
        """(N, elements, snapshots)"""
        scene, count = self.scene, len(paths.local)
        delays = np.linalg.norm(paths.local[:, :, None] / self._wavelength_m - layout, axis=-1)
        # No two transmissions are sent from the same millimetre, so the paths' phases differ each time.
        delays += self._noise.uniform(0, 1, paths.amplitude.shape)[..., None]
        waves = paths.amplitude[..., None] * np.exp(-2j * np.pi * delays) * errors * 10 ** (-scene.noise_dbm / 20)
        if scene.tone_spacing_hz:  # the receiver's timing is arbitrary too
            turns = paths.length_m / LIGHT_M_S * scene.tone_spacing_hz + self._noise.uniform(0, 1, (count, 1))
            clean = waves.swapaxes(1, 2) @ np.exp(-2j * np.pi * turns[..., None] * np.arange(scene.snapshots))
        else:
            symbols = np.exp(2j * np.pi * self._noise.uniform(0, 1, (count, 1, scene.snapshots)))
            clean = waves.sum(axis=1)[..., None] * symbols
        noise = self._noise.standard_normal((count, len(layout), 2 * scene.snapshots), np.float32).view(np.complex64)
        return np.asarray(clean + noise / np.sqrt(2), np.complex64)

    def _field(self, ap: Ap, xy: Real) -> Real:
        """Gaussian, with a variance of 1."""
        numbers, phases = self._waves[ap.id]
        field: Real = np.sqrt(2 / SHADOW_WAVES) * np.cos(xy @ numbers + phases).sum(axis=1)
        return field

    def _paths(self, ap_xy: Real, xy: Real) -> tuple[Real, Real]:
        """Where each path seems to come from (N, P, 2), and what it loses on the way (N, P)."""
        start = np.broadcast_to(ap_xy, xy.shape)
        images, losses = [xy], [self._obstruction_db(start, xy)]
        for wall in self._mirrors:
            origin, along = np.array(wall.start), np.subtract(wall.end, wall.start)
            normal = np.array([-along[1], along[0]]) / max(np.hypot(*along), 1e-9)
            image = xy - 2 * ((xy - origin) @ normal)[:, None] * normal
            share, hit = crossing(start, image, wall)
            bounce = start + share[:, None] * (image - start)
            loss = self._obstruction_db(start, bounce, wall) + self._obstruction_db(bounce, xy, wall)
            images.append(image)
            echo_loss_db = self.scene.echo_loss_db if wall.echo_loss_db is None else wall.echo_loss_db
            losses.append(np.where(hit, echo_loss_db + loss, 300.0))
        return np.stack(images, axis=1), np.stack(losses, axis=1)

    def _obstruction_db(self, start: Real, end: Real, but: Wall | None = None) -> Real:
        loss, step = np.zeros(len(start)), end - start
        if blockers := self.scene.blockers:
            table = np.array([(b.x, b.y, b.radius_m, b.loss_db) for b in blockers])
            towards = table[:, :2] - start[:, None]
            share = (towards * step[:, None]).sum(axis=-1) / ((step**2).sum(axis=-1)[:, None] + 1e-12)
            gap = np.linalg.norm(towards - share.clip(0, 1)[..., None] * step[:, None], axis=-1)
            loss += (gap < table[:, 2]) @ table[:, 3]
        for wall in self._obstacles:
            if wall is not but:
                loss += wall.loss_db * crossing(start, end, wall)[1]
        return loss


def _axes(heading_deg: float, tilt_deg: float, roll_deg: float) -> Real:
    """Rows are the AP's boresight, left and up in the site frame."""
    heading, tilt, roll = np.radians([heading_deg, tilt_deg, roll_deg])
    boresight = np.array([np.cos(heading) * np.cos(tilt), np.sin(heading) * np.cos(tilt), -np.sin(tilt)])
    left = np.array([-np.sin(heading), np.cos(heading), 0.0])
    left = np.cos(roll) * left + np.sin(roll) * np.cross(boresight, left)
    return np.array([boresight, left, np.cross(boresight, left)])
