"""The two papers' simulated layouts. Their texts lose most parameters, so the defaults here are assumptions."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from fpstream.kinds import RSSI
from fpstream.mapping import slr
from fpstream.model.fixes import Fix
from fpstream.model.maths import wrap_deg
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.model.site import AccessPoint, Site
from fpstream.offline.locator import Locator
from fpstream.offline.rows import locate_rows
from fpstream.pipeline.settings import Settings
from fpstream.radiomap.map import RadioMap


def survey_of(xy: np.ndarray, *tables: np.ndarray) -> Survey:
    """From (N, APs) arrays of RSSI and then of any further kinds, with NaN for "not heard"."""
    kind, row, ap = np.nonzero(~np.isnan(tables) & ~np.isnan(tables[0]))
    observations = Observation.zeros(len(row))
    observations["ap"], observations["kind"], observations["value"] = ap, kind, np.array(tables)[kind, row, ap]
    scans = Scans.sorted_from(len(xy), row, observations)
    return Survey([str(n) for n in range(len(xy))], [""] * len(xy), xy, np.zeros(len(xy), np.int64), scans)


def located(site: Site, radio_map: RadioMap, test: Survey) -> list[Fix | None]:
    return locate_rows(Locator(Settings(site), radio_map).new_pipeline(), test.scans)


@dataclass(frozen=True)
class Square:
    """DoA-LF's: 100 x 100 m, APs spread evenly along the walls from a corner, one noisy sample at each grid point."""

    aps: int = 4
    grid_m: float = 5.0
    exponent: float = 1.68
    rssi_db: float = 1.57
    angle_deg: float = 0.3
    seed: int = 0

    @property
    def mounts(self) -> np.ndarray:
        along, corners = np.arange(self.aps) * 4 / self.aps, np.array([[0, 0], [100, 0], [100, 100], [0, 100], [0, 0]])
        return np.column_stack([np.interp(along, range(5), axis) for axis in corners.T])

    @property
    def site(self) -> Site:
        return Site(
            tuple(AccessPoint(f"ap{n}", (x, y, 1.2), 0.0) for n, (x, y) in enumerate(self.mounts.tolist())),
            (0, 0, 100, 100),
        )

    def draw(self, tests: int = 1000) -> tuple[Survey, Survey]:
        rng, side = np.random.default_rng(self.seed), np.arange(self.grid_m / 2, 100, self.grid_m)

        def measure(xy: np.ndarray) -> Survey:
            offset = (xy[:, None] - self.mounts) @ (1, 1j)
            rssi = (
                -40 - 10 * self.exponent * np.log10(np.abs(offset).clip(1)) + rng.normal(0, self.rssi_db, offset.shape)
            )
            return survey_of(
                xy, rssi, wrap_deg(np.angle(offset, deg=True) + rng.normal(0, self.angle_deg, offset.shape))
            )

        return measure(np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)), measure(
            rng.uniform(0, 100, (tests, 2))
        )

    def crlb_m(self, xy: np.ndarray) -> float:
        """The RMS of the corrected bound over some places, from the true model and in closed form."""
        offset = xy[:, None] - self.mounts
        distance = np.linalg.norm(offset, axis=-1, keepdims=True)
        radial = offset / distance**2 * 10 * self.exponent / (self.rssi_db * np.log(10))
        across = offset[..., ::-1] * (-1, 1) / distance**2 / np.radians(self.angle_deg)
        fisher = sum(np.einsum("nai,naj->nij", gradient, gradient) for gradient in (radial, across))
        return float(np.sqrt(np.trace(np.linalg.inv(fisher), axis1=1, axis2=2).mean()))


class Field:
    """SLR's: 50 x 100 cells of 1 m, 50 APs at random with a range of 30 m, exponent 4 and -40 dBm at 1 m."""

    SHAPE, SILENT_DBM = (50, 100), -100.0

    def __init__(self, share: float = 0.2, noise_db: float = 2.0, seed: int = 0) -> None:
        self.rng, self.noise_db = np.random.default_rng(seed), noise_db
        self.mounts, self.cells = self.rng.uniform(0, self.SHAPE, (50, 2)), np.argwhere(np.ones(self.SHAPE))
        self.xy = self.cells + 0.5
        self.site = Site(
            tuple(AccessPoint(f"ap{n}", (x, y, 1.2)) for n, (x, y) in enumerate(self.mounts.tolist())),
            (0, 0, *self.SHAPE),
        )
        self.known = self.rng.permutation(len(self.xy)) < share * len(self.xy)
        self.truth = np.nan_to_num(self.measure(self.xy, 0), nan=self.SILENT_DBM)
        self.readings = self.measure(self.xy[self.known], noise_db)

    def measure(self, xy: np.ndarray, noise_db: float) -> np.ndarray:
        distance = np.linalg.norm(xy[:, None] - self.mounts, axis=-1)
        return np.where(
            distance <= 30, -40 - 40 * np.log10(distance.clip(1)) + self.rng.normal(0, noise_db, distance.shape), np.nan
        )

    def error_db(self, completed: np.ndarray) -> float:
        """The paper's measure: the mean difference from the truth at the cells that were not surveyed."""
        return float(np.abs(completed - self.truth)[~self.known].mean())

    def sheets(self) -> tuple[list[slr.Sheet], np.ndarray]:
        filled = np.nan_to_num(self.readings, nan=self.SILENT_DBM)
        means = filled.mean(axis=0)
        return [
            slr.Sheet(self.SHAPE, self.cells[self.known], column, np.ones(len(column))) for column in (filled - means).T
        ], means

    def peers(self) -> dict[str, np.ndarray]:
        """Each with the best of a few settings, chosen against the truth."""
        known, filled, (sheets, means) = (
            self.xy[self.known],
            np.nan_to_num(self.readings, nan=self.SILENT_DBM),
            self.sheets(),
        )

        def idw(count: int) -> np.ndarray:
            distance, nearest = KDTree(known).query(self.xy, count)
            weight = 1 / (distance + 1e-6) ** 2
            return np.einsum("nk,nka->na", weight / weight.sum(axis=1, keepdims=True), filled[nearest])

        def low_rank(rank: int, eta: float, lam: float) -> np.ndarray:
            return np.reshape(slr.complete(sheets, rank, eta, lam, sweeps=8), (len(sheets), -1)).T + means

        options = {
            "IDW": [idw(count) for count in (4, 8, 12)],
            "RBF": [
                RBFInterpolator(known, filled, kernel=kernel)(self.xy) for kernel in ("linear", "thin_plate_spline")
            ],
            "BLR": [low_rank(rank, eta, 0) for rank, eta in ((2, 1), (4, 0.3), (4, 1))],
            "SLR": [low_rank(8, 50, lam) for lam in (2, 5, 15)],
        }
        return {name: min(maps, key=self.error_db) for name, maps in options.items()}

    def as_table(self, radio_map: RadioMap) -> np.ndarray:
        """fpstream's map at the paper's cells."""
        grid, table = radio_map.header.grid, np.full(self.truth.shape, self.SILENT_DBM)
        nodes = grid.cells(self.xy)
        offset = self.xy - grid.centres(nodes)
        for ap in range(table.shape[1]):
            window = radio_map.window(0, ap)
            local = nodes - (window.i, window.j)
            inside = ((local >= 0) & (local < window.shape)).all(axis=1)
            path, dx, dy = radio_map.paths(0, ap, RSSI)[*local[inside].T, 0], *offset[inside].T
            is_heard = radio_map.hearing(0, ap)["log_heard"][*local[inside].T] > np.log(0.5)
            table[inside, ap] = np.where(
                is_heard, path["mean"] + path["slope_x"] * dx + path["slope_y"] * dy, self.SILENT_DBM
            )
        return table

    def true_map_estimates(self, readings: np.ndarray) -> np.ndarray:
        """The posterior mean with the true map and the true noise, over the paper's cells."""
        filled = np.nan_to_num(readings, nan=self.SILENT_DBM)
        cost = ((self.truth**2).sum(axis=1) - 2 * filled @ self.truth.T) / (2 * self.noise_db**2)
        weight = np.exp(cost.min(axis=1, keepdims=True) - cost)
        return weight @ self.xy / weight.sum(axis=1, keepdims=True)
