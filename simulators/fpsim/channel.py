"""What each AP receives, computed from the length of every path to every element."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsim.scene import Ap, Scene, Wall

Real = NDArray[np.float64]
Snapshots = NDArray[np.complex64]

SHADOW_WAVES = 48  # random plane waves whose sum is a Gaussian field with the scene's correlation length
FADING_LENGTH_M = 0.1
BACK_LOBE_DB = 20.0  # a line array is built on a panel that shields its back


class Channel:
    """The direct path and one echo from each wall, all coherent, with the scene's errors drawn once."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._wavelength_m = 0.299792458 / scene.frequency_ghz
        x0, y0, x1, y1 = scene.bounds
        corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
        self._mirrors = [Wall(corners[n - 1], corners[n]) for n in range(4)] + list(scene.walls)
        rng = np.random.default_rng([scene.seed, 2])
        self._noise = np.random.default_rng([scene.seed, 3])
        self.heading_errors_deg = {ap.id: rng.normal(0, scene.heading_error_deg) for ap in scene.aps}
        self._waves, self._element_errors = {}, {}
        for ap in scene.aps:
            numbers = rng.normal(0, 1 / scene.shadowing_length_m, (2, SHADOW_WAVES))
            self._waves[ap.id] = numbers, rng.uniform(0, 2 * np.pi, SHADOW_WAVES)
            size = len(ap.array.layout()) if ap.array else 1
            gain_db, phase_deg = rng.normal(0, scene.gain_error_db, size), rng.normal(0, scene.phase_error_deg, size)
            self._element_errors[ap.id] = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))

    def measure(self, ap: Ap, xy: Real, floor: Any = 0, offset_db: Any = 0.0) -> tuple[Real, Snapshots | None]:
        """RSSI (N,), NaN where not heard, and snapshots (N, elements, snapshots) of devices at xy (N, 2)."""
        scene, count = self.scene, len(xy)
        storeys = np.broadcast_to(np.asarray(floor) - ap.floor, count)
        images, loss_db = self._paths(np.array(ap.position[:2]), xy)
        height = np.broadcast_to((scene.device_height_m + storeys * scene.floor_height_m)[:, None], loss_db.shape)
        offsets = np.dstack([images, height]) - ap.position
        length = np.linalg.norm(offsets, axis=-1)
        axes = _axes(ap.heading_deg + self.heading_errors_deg[ap.id], ap.tilt_deg)
        if ap.array and ap.array.kind == "ula":
            loss_db += BACK_LOBE_DB * (offsets @ axes[0] < 0)
        shadow_db = scene.shadowing_db * self._field(ap, xy)
        if scene.fading_db:
            shadow_db += scene.fading_db * self._field(ap, xy * scene.shadowing_length_m / FADING_LENGTH_M)
        sent_dbm = scene.power_dbm + offset_db + shadow_db - np.abs(storeys) * scene.floor_loss_db
        loss_db += 20 * np.log10(4 * np.pi / self._wavelength_m)
        loss_db += 10 * scene.path_loss_exponent * np.log10(np.maximum(length, 0.1))
        amplitude = 10 ** ((sent_dbm[:, None] - loss_db) / 20)
        # RSSI is taken over a wide band, where the paths' powers add.
        rssi = 10 * np.log10((amplitude**2).sum(axis=1)) + self._noise.normal(0, scene.rssi_noise_db, count)
        rssi = np.where((rssi >= scene.sensitivity_dbm) & (length[:, 0] <= scene.range_m), rssi.clip(max=0), np.nan)
        if not ap.array:
            return rssi, None
        elements = np.array(ap.array.layout()) @ axes * self._wavelength_m
        delays = np.linalg.norm(offsets[:, :, None] - elements, axis=-1) / self._wavelength_m
        # No two transmissions are sent from the same millimetre, so the paths' phases differ each time.
        delays += self._noise.uniform(0, 1, length.shape)[..., None]
        field = (amplitude[..., None] * np.exp(-2j * np.pi * delays)).sum(axis=1) * self._element_errors[ap.id]
        symbols = np.exp(2j * np.pi * self._noise.uniform(0, 1, (count, 1, scene.snapshots)))
        noise = self._noise.standard_normal((count, len(elements), 2 * scene.snapshots), np.float32).view(np.complex64)
        received = field[..., None] * 10 ** (-scene.noise_dbm / 20) * symbols + noise / np.sqrt(2)
        return rssi, received.astype(np.complex64)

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
            share, hit = _crossing(start, image, wall)
            bounce = start + share[:, None] * (image - start)
            loss = self._obstruction_db(start, bounce, wall) + self._obstruction_db(bounce, xy, wall)
            images.append(image)
            losses.append(np.where(hit, self.scene.echo_loss_db + loss, 300.0))
        return np.stack(images, axis=1), np.stack(losses, axis=1)

    def _obstruction_db(self, start: Real, end: Real, but: Wall | None = None) -> Real:
        loss, step = np.zeros(len(start)), end - start
        if blockers := self.scene.blockers:
            table = np.array([(b.x, b.y, b.radius_m, b.loss_db) for b in blockers])
            towards = table[:, :2] - start[:, None]
            share = (towards * step[:, None]).sum(axis=-1) / ((step**2).sum(axis=-1)[:, None] + 1e-12)
            gap = np.linalg.norm(towards - share.clip(0, 1)[..., None] * step[:, None], axis=-1)
            loss += (gap < table[:, 2]) @ table[:, 3]
        for wall in self.scene.walls:
            if wall is not but:
                loss += wall.loss_db * _crossing(start, end, wall)[1]
        return loss


def _crossing(start: Real, end: Real, wall: Wall) -> tuple[Real, NDArray[np.bool_]]:
    """How far along each segment the wall's line lies, and whether the wall itself is crossed."""
    step, along, gap = end - start, np.subtract(wall.end, wall.start), wall.start - start
    cross = step[:, 0] * along[1] - step[:, 1] * along[0]
    cross[cross == 0] = 1e-12
    share = (gap[:, 0] * along[1] - gap[:, 1] * along[0]) / cross
    on_wall = (gap[:, 0] * step[:, 1] - gap[:, 1] * step[:, 0]) / cross
    return share.clip(0, 1), (share > 0) & (share < 1) & (on_wall >= 0) & (on_wall <= 1)


def _axes(heading_deg: float, tilt_deg: float) -> Real:
    """Rows are the AP's boresight, left and up in the site frame."""
    heading, tilt = np.radians([heading_deg, tilt_deg])
    boresight = np.array([np.cos(heading) * np.cos(tilt), np.sin(heading) * np.cos(tilt), -np.sin(tilt)])
    left = np.array([-np.sin(heading), np.cos(heading), 0.0])
    return np.array([boresight, left, np.cross(boresight, left)])
