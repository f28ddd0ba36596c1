"""Builds a radio map: fit each AP's trends, complete their residuals by SLR, and lay out the cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.spatial import KDTree

from fpstream.mapping.prior import where_devices_are
from fpstream.mapping.slr_tuning import Recipe, Residuals, choose_recipe
from fpstream.model import limits
from fpstream.model.antenna import line_axis
from fpstream.model.errors import MapError
from fpstream.model.geometry import Pose, wrap_deg
from fpstream.model.places import Places
from fpstream.model.records import AOA, ELEVATION, RSSI, Survey
from fpstream.model.site import AccessPoint, Site
from fpstream.radiomap import angles, levels
from fpstream.radiomap.grid import Lattice, Window, choose_lattice
from fpstream.radiomap.map import IS_LINE, LEVELS_AT, NO_WINDOW, PATH_FIELDS, PATHS, ApFit, Cells, Header, RadioMap
from fpstream.radiomap.pathloss import PathLoss

MIN_RANGE_M = 40.0  # an AP is taken to reach this far, or past its neighbours, until the survey says otherwise
DEFAULT_WEAKEST_DBM = -95.0


class Recipes(NamedTuple):
    levels: Recipe
    angles: Recipe


class _Model(NamedTuple):
    """One AP's trends."""

    ap: int
    levels: levels.LevelFit
    angles: list[angles.AngleFit]  # aoa, then elevation, as far as it measures them
    range_m: float


class _Layer(NamedTuple):
    model: _Model
    window: Window
    kind: int
    residuals: Residuals
    about_trend: float
    noise: float


def can_map(site: Site, survey: Survey) -> bool:
    return len(survey.scans.ap) > 0 or any(ap.position for ap in site.aps)


def assemble(site: Site, survey: Survey, recipes: Recipes | None = None) -> tuple[RadioMap, Recipes]:
    """The map, with default trust. SLR's parameters are chosen by cross-validation unless given."""
    if not can_map(site, survey):
        raise MapError("there is nothing to build a map from. Add survey samples, or give the APs positions")
    places, rssi = Places.of(survey.xy, survey.floor), survey.scans.values[:, RSSI]
    weakest_dbm = float(np.nanquantile(rssi, 0.02)) if (~np.isnan(rssi)).any() else DEFAULT_WEAKEST_DBM
    models = list(_fit(site, survey, places, weakest_dbm))
    lattice, windows = _lay_out(site, places, models)
    layers = list(_layers(models, windows, lattice, places))
    by_kind = [[layer for layer in layers if bool(layer.kind) == is_angle] for is_angle in (False, True)]
    recipes = recipes or Recipes(*(choose_recipe([layer.residuals for layer in kind]) for kind in by_kind))

    on_floor = [(lattice.whole(n), np.flatnonzero(places.floor == floor)) for n, floor in enumerate(lattice.floors)]
    surveyed = np.array([levels.evidence(lattice, whole, places, here) for whole, here in on_floor])
    index = np.tile(NO_WINDOW, (len(lattice.floors), len(site.aps), 1))
    noise, tables = np.ones((len(site.aps), 4)), []
    spreads_db: dict[int, float] = {}
    growth = levels.spread_growth([model.levels for model in models])
    noise[:, IS_LINE] = [line_axis(ap.array) is not None for ap in site.aps]
    for kind, recipe in zip(by_kind, recipes, strict=True):
        blocks, filled = [], 0
        for layer, grid in zip(kind, recipe.complete([layer.residuals.sheet for layer in kind]), strict=True):
            model, window = layer.model, layer.window
            residual = grid * np.sqrt(layer.about_trend)
            variance = layer.noise + layer.about_trend * recipe.unexplained(layer.residuals.sheet)
            if layer.kind:
                fit, floor = model.angles[layer.kind - 1], model.levels.trend.floor
                blocks.append(angles.angle_cells(fit, floor, window, lattice, places, residual, variance))
            else:
                blocks.append(
                    levels.level_cells(model.levels, window, lattice, places, surveyed, residual, variance, growth)
                )
                spreads_db[model.ap] = round(float(np.sqrt(variance.mean())), 2)
            index[window.level, model.ap, :LEVELS_AT] = window[1:]
            index[window.level, model.ap, LEVELS_AT + layer.kind] = filled
            noise[model.ap, layer.kind] = layer.noise or layer.about_trend * recipe.near_share
            filled += len(blocks[-1])
        tables.append(np.concatenate(blocks) if blocks else np.empty((0, PATHS, PATH_FIELDS), np.float32))

    log_prior, support = where_devices_are(site, lattice, places)
    fits = {
        model.ap: replace(_summary(site.aps[model.ap], model), rssi_spread_db=spreads_db.get(model.ap))
        for model in models
    }
    all_fits = tuple(fits.get(ap, ApFit()) for ap in range(len(site.aps)))
    header = Header(lattice, tuple(site.ap_ids), all_fits, places.spacing_m, weakest_dbm, len(survey))
    return RadioMap(header, Cells(index, tables[0], tables[1], noise, log_prior, support)), recipes


def _fit(site: Site, survey: Survey, places: Places, weakest_dbm: float) -> Iterator[_Model]:
    order = np.argsort(survey.scans.ap, kind="stable")
    edges = np.searchsorted(survey.scans.ap[order], np.arange(len(site.aps) + 1))
    place_of = places.of_sample[survey.scans.owner]
    mounts = KDTree(np.reshape([ap.position[:2] for ap in site.aps if ap.position], (-1, 2)))
    for n, ap in enumerate(site.aps):
        readings = order[edges[n] : edges[n + 1]]
        place, values, pose = place_of[readings], survey.scans.values[readings], Pose.of(ap, site.device_height_m)
        source = PathLoss(pose.x, pose.y, pose.height_m, ap.floor) if ap.position else None
        if not (level_fit := levels.fit_levels(source, places, place, values[:, RSSI], weakest_dbm)):
            continue
        unsurveyed = ap.heading_deg is not None and not len(place)
        measured = [unsurveyed or not np.isnan(values[:, column]).all() for column in (AOA, ELEVATION)]
        fits = []
        if measured[0] or ap.heading_deg is not None:
            fits.append(angles.fit_angles(ap, pose, None, places, place, values[:, AOA]))
            if measured[1] and line_axis(ap.array) is None:
                fits.append(angles.fit_angles(ap, pose, fits[0], places, place, values[:, ELEVATION]))
        range_m = 0.0
        if source:
            gaps = np.atleast_1d(mounts.query((pose.x, pose.y), min(5, mounts.n))[0])
            range_m = max(MIN_RANGE_M, 1.5 * float(gaps[-1]))
        yield _Model(n, level_fit, fits, range_m)


def _lay_out(site: Site, places: Places, models: list[_Model]) -> tuple[Lattice, list[list[Window]]]:
    coarser = 1.0
    while True:
        lattice = choose_lattice(site, places, angles=any(model.angles for model in models), coarser=coarser)
        windows = [levels.windows_of(model.levels, places, lattice, model.range_m) for model in models]
        cells = sum(
            w.ni * w.nj * (1 + 2 * len(model.angles)) for model, ws in zip(models, windows, strict=True) for w in ws
        )
        if cells <= limits.MAX_MAP_CELLS:
            return lattice, windows
        coarser *= 1.1 * np.sqrt(cells / limits.MAX_MAP_CELLS)


def _layers(models: list[_Model], windows: list[list[Window]], lattice: Lattice, places: Places) -> Iterator[_Layer]:
    spreads = zip(*levels.spreads([model.levels for model in models]), strict=True)
    for model, its_windows, (about_trend, noise) in zip(models, windows, spreads, strict=True):
        features = [(model.levels.measured, model.levels.residual_db, model.levels.weight, about_trend, noise)]
        for fit in model.angles:
            seen = fit.weight > 0
            features.append((fit.place[seen], fit.residual[seen], fit.weight[seen], fit.about_trend, fit.noise))
        for window in its_windows:
            for kind, (place, residual, weight, variance, repeats) in enumerate(features):
                residuals = levels.residuals_in(window, lattice, places, place, residual / np.sqrt(variance), weight)
                yield _Layer(model, window, kind, residuals, variance, repeats)


def _summary(ap: AccessPoint, model: _Model) -> ApFit:
    rssi_1m_dbm, exponent, _ = model.levels.trend.coefficients.round(2).tolist()
    fit = ApFit(len(model.levels.heard), *((rssi_1m_dbm, exponent) if len(model.levels.measured) else ()))
    if not model.angles or not len(model.angles[0].place) or not (bearing := model.angles[0].bearing):
        return fit
    # The first bias term is a turn, with the sign of the angles.
    turn = bearing.pose.heading_deg - (ap.heading_deg or 0) - bearing.bias[:1] * bearing.sign
    error_deg = None if ap.heading_deg is None else round(float(wrap_deg(turn)[0]), 2)
    spread_deg, share = round(bearing.spread_deg, 2), round(float(model.angles[0].direct_share.mean()), 2)
    return ApFit(fit.places, fit.rssi_1m_dbm, fit.exponent, error_deg, bearing.sign < 0, spread_deg, share)
