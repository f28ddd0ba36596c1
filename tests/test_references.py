"""The likelihood, the quadtree and the tracker against slow, plain references that share no code with them."""

import numba
import numpy as np
import pytest
from msgspec.structs import replace
from scipy import linalg, stats

from fpsim import Ap, World, hall
from fpsim.scene import Array
from fpstream.estimators.evidence import gather, room_for
from fpstream.estimators.likelihood import log_density, spot_at
from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import Estimate, Estimates, Hint, Residual
from fpstream.kinds import KINDS, RSSI
from fpstream.mapping.directions import with_angles
from fpstream.model.compiling import OPTIONS
from fpstream.model.observations import Observation, Scans, Timing
from fpstream.radiomap.header import Trust
from fpstream.tracking.tracker import SavedTrack, Tracker
from rig import Rig, estimated, stored

APS = (
    Ap("line", (0.2, 0.2, 2.8), 45.0, array=Array("ula", 8)),
    Ap("ring", (15.0, 8.0, 4.0), 170.0, array=Array("uca", 8)),
    Ap("far", (39.8, 15.8, 2.8), -135.0, array=Array("ula", 8)),
    Ap("left", (4.0, 14.0, 2.5)),
    Ap("right", (33.0, 2.0, 2.5)),
    Ap("upstairs", (20.0, 6.0, 2.5), floor=1),
    Ap("upstairs2", (8.0, 10.0, 2.5), floor=1),
)


@pytest.fixture(scope="module")
def site():
    """Two floors, every kind, echoes, and APs that reach only part of the map."""
    rig = Rig.surveyed(hall(2, aps=APS, size_m=(40.0, 16.0), range_m=19.0, floor_loss_db=6.0), 70)
    trust = replace(rig.map.header.trust, correlations={"rssi": 0.15, "aoa": 0.1}, heard_weight=0.6, silence_weight=0.3)
    return Rig(rig.scene, rig.config, rig.map.with_header(trust=trust))


def scans_in(site, count):
    world = World(site.scene)
    messages = [sample for floor in (0, 1) for sample in world.survey(world.random_points(count // 2), 1, floor)]
    scans = with_angles(site.config.site, stored(site.config.site, messages)).scans
    return [Observation.rows(scans.take(np.array([n])).observations) for n in range(len(scans))]


def t_density(error, variance):
    return stats.t.pdf(error, 7, scale=np.sqrt(variance))


def reference_log_density(radio_map, scan, floor, xy, live, offset_db=0.0):
    """At points xy (P, 2), from the formulas in likelihood.py."""
    header, grid, trust = radio_map.header, radio_map.header.grid, radio_map.header.trust
    cell = np.floor((xy - (grid.x, grid.y)) / grid.cell_m).astype(int)
    dx, dy = (xy - (grid.x, grid.y) - (cell + 0.5) * grid.cell_m).T

    def at_points(ap, table):
        """Its rows there, and which points it reaches."""
        window = radio_map.window(floor, ap)
        local = cell - (window.i, window.j)
        inside = ((local >= 0) & (local < window.shape)).all(axis=1)
        rows = np.zeros((len(xy), *table.shape[2:]), table.dtype)
        rows[inside] = table[tuple(local[inside].T)]
        return rows, inside

    def misses(observation):
        paths, inside = at_points(observation.ap, radio_map.paths(floor, observation.ap, KINDS[observation.kind]))
        expected = paths["mean"] + paths["slope_x"] * dx[:, None] + paths["slope_y"] * dy[:, None]
        variance = np.where(inside[:, None], paths["variance"].astype(float) + observation.variance, 1)
        return observation.value - expected, variance, paths["weight"].astype(float), inside

    measured = [observation for observation in scan if not np.isnan(observation.value)]
    hearing = np.zeros(len(xy))
    for ap in range(len(header.ap_ids)):
        rows, inside = at_points(ap, radio_map.hearing(floor, ap))
        if any(observation.ap == ap for observation in measured):
            hearing += trust.heard_weight * np.where(inside, rows["log_heard"], np.log(0.003))
        elif live[ap] and not any(observation.ap == ap for observation in scan):
            hearing += trust.silence_weight * rows["log_silent"]

    of_angles, errors, variances = np.zeros(len(xy)), [], []
    for observation in measured:
        error, variance, weight, inside = misses(observation)
        if observation.kind == RSSI.number:
            errors.append(np.where(inside, error.sum(axis=1), observation.value - header.weakest_dbm) - offset_db)
            variances.append(np.where(inside, variance.sum(axis=1), 64.0))
        else:
            on_paths = (weight * t_density((error + 180) % 360 - 180, variance)).sum(axis=1)
            of_angles += np.log(on_paths + (1 - weight.sum(axis=1)) / 240)

    errors, variances = np.array(errors), np.array(variances)
    plain = (errors / variances).sum(axis=0) / ((1 / variances).sum(axis=0) + 1 / 10**2)
    weights = 8 / (7 + (errors - plain) ** 2 / variances) / variances
    mean, doubt = np.average(errors, 0, weights), 1 / weights.sum(axis=0)
    alike, unlike = (stats.norm.logpdf(mean, 0, np.sqrt(doubt + spread**2)) for spread in (2, 10))
    is_unlike = unlike > alike + np.log(3)
    prior = np.where(is_unlike, 10**2, 2**2)
    shift = mean * prior / (prior + doubt)
    # A prior that is wider than the usual one pays for its odds, and for the share of it that the data rule out.
    penalty = is_unlike * np.log(3 * np.sqrt((doubt + 10**2) / (doubt + 2**2)))
    of_rssi = np.log(t_density(errors - shift, variances)).sum(axis=0) - shift**2 / prior / 2 - penalty

    def weight_of(name):
        count = sum(KINDS[observation.kind].name == name for observation in measured)
        return 1 / (1 + trust.correlations[name] * max(count - 1, 0))

    log_prior = radio_map.cells.log_prior[floor, *cell.T]
    return log_prior + weight_of("rssi") * (hearing + of_rssi) + weight_of("aoa") * of_angles


@numba.njit(**OPTIONS)
def fill_log_densities(model, scan, hints, room, floor, cells, out):
    evidence = gather(model, scan, hints[0], room)
    for n in range(len(out)):
        out[n] = log_density(model, evidence, spot_at(model, floor, cells[n, 0], cells[n, 1], 0.0))


def test_the_likelihood_is_the_formula(site):
    rng, grid, estimator = np.random.default_rng(0), site.map.header.grid, Posterior(site.map)
    for scan in scans_in(site, 30):
        live, offset_db = rng.random(len(APS)) < 0.8, rng.choice([0.0, 3.0, -14.0])
        absent = sorted(set(range(len(APS))) - {observation.ap for observation in scan})
        scan.extend(Observation.unknown(ap) for ap in absent[:1])
        estimator.use_aps(live, np.ones((len(APS), len(KINDS)), bool))
        cells, found = rng.uniform(0, (grid.nx, grid.ny), (200, 2)), np.empty(200)
        for floor in (0, 1):
            arguments = Observation.array(scan), Hint.array([Hint(offset_db)]), room_for(len(scan)), floor, cells
            fill_log_densities(estimator._search.model, *arguments, found)
            expected = reference_log_density(
                site.map, scan, floor, cells * grid.cell_m + (grid.x, grid.y), live, offset_db
            )
            np.testing.assert_allclose(found, expected, atol=1e-4)


def dense_posterior(radio_map, scan, step_m=0.1):
    """The points (P, 2) that matter, their masses, and each floor's chance."""
    x_min, y_min, x_max, y_max = radio_map.header.grid.bounds
    axes = np.arange(x_min + step_m / 2, x_max, step_m), np.arange(y_min + step_m / 2, y_max, step_m)
    xy = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    logs = np.array([reference_log_density(radio_map, scan, floor, xy, [True] * len(APS)) for floor in (0, 1)])
    mass = np.exp(logs - logs.max())
    mass /= mass.sum()
    matters = mass.sum(axis=0) > 1e-9
    return xy[matters], mass.sum(axis=0)[matters], mass.sum(axis=1)


def test_the_quadtree_finds_what_a_dense_grid_finds(site):
    regrets, spreads, floors = [], [], []
    for scan in scans_in(site, 24):
        estimates = estimated(site.map, Scans.of([scan]))
        xy, mass, floor_chance = dense_posterior(site.map, scan)
        median = mass @ xy
        for _ in range(100):
            pull = mass / (np.linalg.norm(xy - median, axis=1) + 1e-6)
            median = pull @ xy / pull.sum()
        ours_m, best_m = (np.linalg.norm(xy - point, axis=1) for point in (estimates.xy[0], median))
        (spread,) = estimates.rows["spread"]
        regrets.append(mass @ ours_m / (mass @ best_m) - 1)
        spreads.append(np.sqrt((spread["xx"] + spread["yy"]) / (mass @ ours_m**2)))
        floors.append(np.abs(estimates.floor_chance[0] - floor_chance).max())
    # A second peak that is narrower than a root can be missed, so the tails are left out.
    assert np.quantile(regrets, 0.75) < 0.02
    assert 0.9 < np.quantile(spreads, 0.25) <= np.quantile(spreads, 0.75) < 1.2
    assert np.quantile(floors, 0.75) < 0.05


class TextbookImm:
    """Bar-Shalom, Li and Kirubarajan, Estimation with Applications to Tracking and Navigation, section 11.6.6."""

    SPEEDS_M_S, COURSE_S, SWITCH_S = (0.03, 0.6, 2.0), 5.0, 20.0
    H = np.eye(2, 4)

    def __init__(self, z, cov):
        self.mu = np.full(3, 1 / 3)
        self.x = [np.append(z, [0, 0])] * 3
        self.P = [linalg.block_diag(cov, speed**2 * np.eye(2)) for speed in self.SPEEDS_M_S]

    def motion(self, speed, dt):
        """F and Q of dv = −v / τ dt + noise, by Van Loan's method."""
        drift = np.kron([[0, 1], [0, -1 / self.COURSE_S]], np.eye(2))
        noise = np.kron([[0, 0], [0, 2 * speed**2 / self.COURSE_S]], np.eye(2))
        both = linalg.expm(dt * np.block([[-drift, noise], [np.zeros((4, 4)), drift.T]]))
        return both[4:, 4:].T, both[4:, 4:].T @ both[:4, 4:]

    def merged(self, weights):
        mean = weights @ self.x
        return mean, sum(
            w * (p + np.outer(x - mean, x - mean)) for w, x, p in zip(weights, self.x, self.P, strict=True)
        )

    def step(self, dt, z, noise):
        switch = (1 - np.exp(-dt / self.SWITCH_S)) / 3 + 1e-4
        transition = switch + (1 - 3 * switch) * np.eye(3)
        predicted = self.mu @ transition
        mixed = [self.merged(transition[:, j] * self.mu / predicted[j]) for j in range(3)]
        for j, (x, p) in enumerate(mixed):
            f, q = self.motion(self.SPEEDS_M_S[j], dt)
            x, p = f @ x, f @ p @ f.T + q  # noqa: PLW2901
            s = self.H @ p @ self.H.T + noise
            gain = p @ self.H.T @ np.linalg.inv(s)
            self.x[j], self.P[j] = x + gain @ (z - self.H @ x), (np.eye(4) - gain @ self.H) @ p
            self.mu[j] = predicted[j] * stats.multivariate_normal.pdf(z, self.H @ x, s)
        self.mu /= self.mu.sum()
        return self.merged(self.mu)


def tracked(header, times_s, xy, covs):
    """One device's rows, all in one step."""
    rows = Estimate.zeros(len(xy))
    rows["found"], rows["x_m"], rows["y_m"] = True, *xy.T
    rows["cov"] = [(xx, xy, yy) for (xx, xy), (_, yy) in covs]
    tracker = Tracker(header, [SavedTrack.new("cart")] * len(xy), Timing.array(map(Timing, times_s)), np.ones(len(xy)))
    return tracker.update(Estimates(rows, np.full((len(xy), 2), 0.5), Residual.zeros(0)))


@pytest.mark.parametrize("speed_m_s", [0.0, 1.2, 3.0])
def test_with_no_steady_error_and_no_outlier_the_tracker_is_a_textbook_imm_filter(site, speed_m_s):
    rng = np.random.default_rng(1)
    times_s = rng.uniform(0.02, 0.5, 150).cumsum()
    truth = 10 * np.column_stack([np.cos(speed_m_s * times_s / 10), np.sin(speed_m_s * times_s / 10)])
    roots = rng.normal(0, 0.2, (len(truth), 2, 2)) + 0.1 * np.eye(2)
    covs = roots @ roots.transpose(0, 2, 1) + 0.01 * np.eye(2)
    xy = truth + (roots @ rng.uniform(-1, 1, (len(truth), 2, 1)))[..., 0]
    rows = tracked(replace(site.map.header, trust=Trust(steady_share=0.0)), times_s, xy, covs)
    reference, excess = TextbookImm(xy[0], covs[0]), []
    for n in range(1, len(xy)):
        mean, cov = reference.step(times_s[n] - times_s[n - 1], xy[n], 0.8 * covs[n])
        np.testing.assert_allclose(rows[["x_m", "y_m", "vx", "vy"]][n].item(), mean, atol=1e-7)
        xx, xy_, yy = rows["cov"][n].item()
        excess.append(np.linalg.eigvalsh([[xx, xy_], [xy_, yy]] - cov[:2, :2]))
    # The ellipse is the filter's own, but where the fixes scatter too little for that to be believed.
    assert -1e-7 < np.min(excess) < (1e-7 if speed_m_s else 0.05)


@pytest.mark.parametrize(("share", "noise_m", "least"), [(0.3, 0.7, 0.24), (0.9, 0.3, 0.72), (0.3, 0.0, 0.99)])
def test_no_number_of_fixes_averages_away_the_error_that_repeats(site, share, noise_m, least):
    """Which is the map's share of it, or all of it where the fixes do not scatter."""
    times_s, covs = np.arange(600) / 5, np.tile(np.eye(2), (600, 1, 1))
    xy = np.random.default_rng(0).normal(0, noise_m, (600, 2))
    rows = tracked(replace(site.map.header, trust=Trust(steady_share=share)), times_s, xy, covs)
    assert least < rows["cov"]["xx"][300:].mean() < least + 0.25


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="`make test-long` runs the core with bounds checks")
def test_with_bounds_checks_on_an_index_past_the_map_is_caught(site):
    with pytest.raises(IndexError):
        estimated(site.map, Scans.of([[Observation(len(APS) + 3, RSSI.number, -60.0)]]))
