"""The methods that ranges and sweeps are measured against."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import pairwise_distances

from benchmarks.peers import KS, Answer, neighbours, values_of
from fpstream.kinds import BEAMS, RANGE, RSSI
from fpstream.model.numeric import Real
from fpstream.model.observations import Survey
from fpstream.model.site import Site

SCALES_M = 0.3, 1.0, 3.0
SILENT_DBM = -105.0
GRID_M = 0.1
GAP_PENALTIES = 0.1, 0.2, 0.4, 0.8


def answers(site: Site, survey: Survey, test: Survey) -> Iterator[tuple[str, Answer]]:
    for name, (known, asked) in _features(site, survey, test):
        for metric, distance in _distances(asked, known):
            for variant, answer in neighbours(distance, survey, KS):
                yield f"{metric} KNN on {name}, {variant}", answer
        forest = ExtraTreesRegressor(100, max_features=0.3, random_state=0).fit(known, survey.xy)
        yield f"ExtraTrees on {name}", (forest.predict(asked), test.floor)
    if survey.scans.is_of(RANGE.number).any():
        yield from _multilaterations(site, survey, test)


def _distances(asked: Real, known: Real) -> Iterator[tuple[str, Real]]:
    """Where there are gaps, two scans that share few APs must not look alike by chance."""
    if not (np.isnan(known).any() or np.isnan(asked).any()):
        yield from ((metric, pairwise_distances(asked, known, metric=metric)) for metric in ("euclidean", "manhattan"))
        return
    shared = np.isfinite(asked).astype(float) @ np.isfinite(known).T
    missed = np.isfinite(asked).sum(axis=1, keepdims=True) - shared
    total = np.array([np.nansum(np.abs(known - row), axis=1) for row in asked])
    for penalty in GAP_PENALTIES:
        yield f"manhattan, {penalty:g} a gap,", (total + penalty * missed + 1e-9) / (shared + missed + 1e-9)


def _features(site: Site, *parts: Survey) -> Iterator[tuple[str, list[Real]]]:
    if parts[0].scans.is_of(BEAMS.number).any():
        sweeps = [_sweeps(part) for part in parts]
        yield "beams", sweeps
        yield "beams less their mean", [its - its.mean(axis=1, keepdims=True) for its in sweeps]
        return
    ranges, levels = ([values_of(part, len(site.aps), kind) for part in parts] for kind in (RANGE, RSSI))
    filled = [np.nan_to_num(its, nan=np.nanmax(ranges[0])) for its in ranges]
    yield "log ranges, skipping gaps", [np.log(np.maximum(its, 0.5)) for its in ranges]
    yield "ranges", filled
    for scale in (0.1, 0.3, 1.0) if not np.isnan(levels[0]).all() else ():
        both = zip(filled, levels, strict=True)
        yield (
            f"ranges and RSSI x{scale}",
            [np.hstack([its, scale * np.nan_to_num(db, nan=SILENT_DBM)]) for its, db in both],
        )


def _sweeps(part: Survey) -> Real:
    """Of a lone AP. A missing sector takes its mean."""
    sectors = np.unique(part.scans.observations["sector"], return_inverse=True)[1]
    sweeps = np.full((len(part), sectors.max() + 1), np.nan)
    sweeps[part.scans.owner, sectors] = part.scans.value
    return np.where(np.isnan(sweeps), np.nanmean(sweeps, axis=0), sweeps)


def _multilaterations(site: Site, survey: Survey, test: Survey) -> Iterator[tuple[str, Answer]]:
    """A line from distance to range for each AP, from the survey; then the least Cauchy loss on a grid over that."""
    mounts = np.array([ap.position for ap in site.aps]) - (0, 0, site.device_height_m)
    low, high = survey.xy.min(axis=0), survey.xy.max(axis=0)
    grid = np.dstack(np.meshgrid(*(np.arange(a, b + GRID_M, GRID_M) for a, b in zip(low, high, strict=True)))).reshape(
        -1, 2
    )
    at_places, at_grid = (
        np.hypot(np.linalg.norm(xy[:, None] - mounts[:, :2], axis=-1), mounts[:, 2]) for xy in (survey.xy, grid)
    )
    known, asked = (values_of(part, len(site.aps), RANGE) for part in (survey, test))
    lines = [np.polyfit(d[~np.isnan(r)], r[~np.isnan(r)], 1) for d, r in zip(at_places.T, known.T, strict=True)]
    expected = np.column_stack([np.polyval(line, d) for line, d in zip(lines, at_grid.T, strict=True)]).astype(
        np.float32
    )
    for scale_m in SCALES_M:
        best = [
            np.log1p(((expected[:, ~np.isnan(row)] - row[~np.isnan(row)]) / scale_m) ** 2).sum(axis=1).argmin()
            for row in asked.astype(np.float32)
        ]
        yield f"calibrated multilateration, {scale_m:g} m", (grid[best], test.floor)
