"""One AP's RSSI layers: the trend, its residuals for SLR, and the chance of being heard."""

from typing import NamedTuple

import numpy as np

from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import Residuals, shrunk_variance
from fpstream.model.numeric import Index, Real
from fpstream.model.places import Places, repeat_weight
from fpstream.radiomap import pathloss
from fpstream.radiomap.grid import Lattice, Window
from fpstream.radiomap.map import planes

MARGIN_SPACINGS = 2.5  # how far past the places that it heard an AP's window reaches
MIN_CHANCE, MAX_CHANCE = 0.005, 0.97  # packets get lost, and stray ones get through
UNSURVEYED_DB = 7.0
HEARING_SPACINGS = 0.6  # how far a place's say on whether the AP is heard reaches
TREND_VOTE = 1.5  # the trend's say in that, beside 1 for a sample underfoot


class LevelFit(NamedTuple):
    trend: pathloss.PathLoss
    hearing: pathloss.Hearing | None  # none for an AP that the survey never heard: its silence tells nothing
    heard: Index  # the places that it heard
    heard_share: Real  # of their samples
    measured: Index  # the places with an RSSI
    residual_db: Real  # their mean, less the trend
    trend_dbm: Real
    weight: Real
    repeats_db2: Real  # squared deviations of samples from their place's mean


def fit_levels(
    source: pathloss.PathLoss | None, places: Places, place: Index, rssi_dbm: Real, weakest_dbm: float
) -> LevelFit | None:
    """From an AP's survey readings: the place and RSSI of each. None if it has neither a position nor a reading."""
    heard, readings = np.unique(place, return_counts=True)
    valid = ~np.isnan(rssi_dbm)
    measured, member, counts = np.unique(place[valid], return_inverse=True, return_counts=True)
    mean = np.bincount(member, rssi_dbm[valid]) / counts
    repeated = counts[member] > 1
    repeats = (rssi_dbm[valid] - mean[member])[repeated] ** 2 * (1 + 1 / (counts[member][repeated] - 1))
    xy, floor, weight = places.xy[measured], places.floor[measured], repeat_weight(counts)
    if source:
        trend = pathloss.fit_path_loss(source, xy, floor, mean, weight)
    elif len(measured):
        silent = np.delete(places.xy, heard, axis=0), np.delete(places.floor, heard)
        trend = pathloss.find_source((xy, floor), mean, weight, silent, weakest_dbm, places.spacing_m)
    elif len(heard):
        x, y = places.xy[heard].mean(axis=0)
        trend = pathloss.PathLoss(x, y, 2.0, int(places.floor[heard[0]]))
    else:
        return None
    share, hearing = readings / places.samples[heard], None
    if len(heard):
        everywhere = np.zeros(len(places))
        everywhere[heard] = share
        reach_m = 2 * np.abs(places.xy[heard] - (trend.x, trend.y)).max() + 4 * places.spacing_m
        near = np.abs(places.xy - (trend.x, trend.y)).max(axis=1) < reach_m
        expected = trend.rssi_dbm(places.xy[near], places.floor[near])
        hearing = pathloss.fit_hearing(expected, everywhere[near], repeat_weight(places.samples[near]), weakest_dbm)
    level = trend.rssi_dbm(xy, floor)
    return LevelFit(trend, hearing, heard, share, measured, mean - level, level, weight, repeats)


def windows_of(fit: LevelFit, places: Places, lattice: Lattice, range_m: float) -> list[Window]:
    """Where the AP was heard, on those floors and the next. With `range_m`, also where its trend says it will be."""
    trend, margin = fit.trend, MARGIN_SPACINGS * places.spacing_m
    points = [places.xy[fit.heard] - margin, places.xy[fit.heard] + margin]
    if range_m:
        radii = np.linspace(0, range_m, 32)
        if fit.hearing:
            along = trend.rssi_dbm(np.column_stack([trend.x + radii, np.full(32, trend.y)]), trend.floor)
            radii = radii[: 1 + int((fit.hearing.chance(along) > 0.1).sum())]
        points.append((trend.x, trend.y) + radii[-1] * np.array([[-1, -1], [1, 1]]))
    corners, floors = np.vstack(points), np.unique(np.append(places.floor[fit.heard], trend.floor))
    levels = np.flatnonzero(np.abs(np.subtract.outer(lattice.floors, floors)).min(axis=1) <= 1)
    return [lattice.window(int(level), corners.min(axis=0), corners.max(axis=0)) for level in levels]


def residuals_in(
    window: Window, lattice: Lattice, places: Places, place: Index, value: Real, weight: Real
) -> Residuals:
    here = places.floor[place] == lattice.floors[window.level]
    cells = lattice.cells(places.xy[place[here]]) - (window.i, window.j)
    return Residuals(Sheet(window.shape, cells, value[here], weight[here]), places.fold[place[here]])


def spreads(fits: list[LevelFit]) -> tuple[Real, Real]:
    """Each AP's variance about its trend, and between repeats. APs with few readings lean on the site's."""
    residuals = [fit.residual_db**2 * (1 + 3 / len(fit.measured)) if len(fit.measured) else np.empty(0) for fit in fits]
    site = shrunk_variance(np.concatenate(residuals), UNSURVEYED_DB**2, 10)
    about_trend = [shrunk_variance(squares, site, 20) if len(squares) else UNSURVEYED_DB**2 for squares in residuals]
    repeats = np.concatenate([fit.repeats_db2 for fit in fits])
    noise = float(repeats.mean()) if len(repeats) >= 10 else 0.0
    between = [shrunk_variance(fit.repeats_db2, noise, 100) if noise else 0.0 for fit in fits]
    return np.maximum(about_trend, 0.25), np.array(between)


def spread_growth(fits: list[LevelFit]) -> float:
    """By what share the variance grows for each dB. Weak readings scatter less, since the weakest go unheard."""
    rich = [fit for fit in fits if len(fit.measured) >= 4]
    above = np.concatenate([[], *(fit.trend_dbm - fit.trend_dbm.mean() for fit in rich)]).clip(-12, 12)
    squares = np.concatenate([[], *(fit.residual_db**2 / (np.mean(fit.residual_db**2) + 1e-9) for fit in rich)])
    return float(above @ squares / (above @ above + 3000))


def level_cells(
    fit: LevelFit,
    window: Window,
    lattice: Lattice,
    places: Places,
    surveyed: Real,
    residual_db: Real,
    variance: Real,
    growth: float,
) -> Real:
    """(cells, LEVEL_FIELDS). `surveyed` is `evidence` over the whole lattice, as if every sample had been heard."""
    floor = lattice.floors[window.level]
    trend = fit.trend.rssi_dbm(lattice.nodes(window), floor)
    chance = np.full(window.shape, 0.5 if floor == fit.trend.floor else 0.2)
    if fit.hearing:
        here = places.floor[fit.heard] == floor
        heard = evidence(lattice, window, places, fit.heard[here], fit.heard_share[here]) if here.any() else 0.0
        chance = (heard + TREND_VOTE * fit.hearing.chance(trend + residual_db)) / (surveyed[window.slices] + TREND_VOTE)
    chance = chance.clip(MIN_CHANCE, MAX_CHANCE)
    if len(fit.measured):
        variance = variance * (1 + growth * (trend + residual_db - fit.trend_dbm.mean())).clip(0.5, 2)
    fields = [*planes(trend + residual_db, variance, lattice.cell_m), np.log(chance), np.log1p(-chance)]
    return np.stack(fields, axis=-1, dtype=np.float32).reshape(-1, len(fields))


def evidence(lattice: Lattice, window: Window, places: Places, place: Index, share: Real | float = 1.0) -> Real:
    weight = share * repeat_weight(places.samples[place])
    return lattice.spread(window, places.xy[place], weight, HEARING_SPACINGS * places.spacing_m)
