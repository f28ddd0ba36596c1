"""Builds a radio map: fit each AP's trends, complete their residuals by SLR, and lay out the cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from fpstream.kinds import AOA, KINDS, LEADING_KINDS, RSSI, Kind
from fpstream.kinds.kind import ApFit, Patch
from fpstream.kinds.paths import Path
from fpstream.mapping.coverage import votes
from fpstream.mapping.echoes.shares import with_echoes
from fpstream.mapping.grid_choice import choose_grid
from fpstream.mapping.knowledge import NOTHING, Knowledge, as_mounted
from fpstream.mapping.prior import Ground, ground_of
from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import FoldedSheet, SlrTuning, tune
from fpstream.mapping.trends import FittedAp, fit_site
from fpstream.model import limits
from fpstream.model.errors import MapError
from fpstream.model.numeric import Records
from fpstream.model.observations import Survey
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.cells import Cells, Hearing, Layer, Reach
from fpstream.radiomap.echoes import Echoes
from fpstream.radiomap.grid import Grid, Window
from fpstream.radiomap.header import Header
from fpstream.radiomap.map import RadioMap

MOSTLY_UNVISITED = 0.5  # while any part is, the survey cannot tell how far the APs reach
SPARE = 1.1  # cells grow this much more than the limit asks, since windows shrink less than in proportion

Tunings = dict[Kind, SlrTuning]  # by leading kind


class _Region(NamedTuple):
    """What one AP reaches of one floor."""

    fitted: FittedAp
    floor_index: int
    window: Window


class _Completed(NamedTuple):
    region: _Region
    kind: Kind
    patch: Patch
    noise: float


def can_map(site: Site, survey: Survey) -> bool:
    return len(survey.scans.observations) > 0 or any(ap.position for ap in site.aps)


def assemble(
    site: Site, survey: Survey, tunings: Tunings | None = None, knowledge: Knowledge = NOTHING
) -> tuple[RadioMap, Tunings]:
    """The map, with default trust. SLR's parameters are chosen by cross-validation unless given."""
    if not can_map(site, survey):
        raise MapError("there is nothing to build a map from. Add survey samples, or give the APs positions")
    site, places = as_mounted(site, knowledge), Places.of(survey.xy, survey.floor)
    fitted = fit_site(site, survey, places, knowledge)
    grid, ground, regions = _lay_out(site, places, fitted.aps)
    tunings = dict(tunings or {})
    builder = _Builder(site, grid, places, ground)
    for lead in LEADING_KINDS:
        layers = [(region, kind) for region in regions for kind in region.fitted.trends if kind.lead is lead]
        sheets = [_sheet(region, kind, grid, places) for region, kind in layers]
        if lead not in tunings:
            tunings[lead] = tune(sheets)
        for completed in _complete(layers, [folded.sheet for folded in sheets], tunings[lead], grid, ground):
            builder.add(completed)
    header = Header(grid, tuple(site.ap_ids), tuple(builder.fits), places.spacing_m, fitted.weakest_dbm, len(survey))
    plain = RadioMap(header, builder.cells(), Echoes.none(len(site.aps)))
    return with_echoes(plain, {ap: known.echoes for ap, known in knowledge.items() if known.echoes}), tunings


def _lay_out(site: Site, places: Places, aps: list[FittedAp]) -> tuple[Grid, Ground, list[_Region]]:
    """The finest grid that keeps the map within its limit, where a further kind counts as two cells more."""
    has_angles, coarser = any(AOA in fitted.trends for fitted in aps), 1.0
    while True:
        grid = choose_grid(site, places, has_angles=has_angles, coarser=coarser)
        ground = ground_of(site, grid, places)
        is_surveyed = ground.unvisited.max() < MOSTLY_UNVISITED
        windows = [fitted.coverage.window(grid, trusts_edge=is_surveyed) for fitted in aps]
        regions = [
            _Region(fitted, floor_index, window)
            for fitted, window in zip(aps, windows, strict=True)
            for floor_index in fitted.coverage.floor_indices(grid)
        ]
        cells = sum(region.window.size * (2 * len(region.fitted.trends) - 1) for region in regions)
        if cells <= limits.MAX_MAP_CELLS:
            return grid, ground, regions
        coarser *= SPARE * np.sqrt(cells / limits.MAX_MAP_CELLS)


def _sheet(region: _Region, kind: Kind, grid: Grid, places: Places) -> FoldedSheet:
    """The residuals on the region's floor, in units of their spread."""
    residuals, window = region.fitted.trends[kind].residuals, region.window
    here = places.floor[residuals.place] == grid.floors[region.floor_index]
    place = residuals.place[here]
    cells = grid.cells(places.xy[place]) - (window.i, window.j)
    sheet = Sheet(window.shape, cells, residuals.value[here] / np.sqrt(residuals.variance), residuals.weight[here])
    return FoldedSheet(sheet, places.fold[place])


def _complete(
    layers: list[tuple[_Region, Kind]], sheets: list[Sheet], tuning: SlrTuning, grid: Grid, ground: Ground
) -> Iterator[_Completed]:
    for (region, kind), sheet, values in zip(layers, sheets, tuning.complete(sheets), strict=True):
        residuals, floor = region.fitted.trends[kind].residuals, grid.floors[region.floor_index]
        patch = Patch(
            xy=grid.nodes(region.window),
            cell_m=grid.cell_m,
            floor=floor,
            is_own_floor=floor == region.fitted.coverage.path_loss.floor,
            residual=values * np.sqrt(residuals.variance),
            variance=residuals.noise + residuals.variance * tuning.unexplained(sheet),
            unvisited=ground.unvisited[region.floor_index][region.window.slices],
        )
        # With no repeats to measure it by, the noise is all that SLR leaves at a surveyed place.
        yield _Completed(region, kind, patch, residuals.noise or residuals.variance * tuning.near_share)


class _Rows:
    """A table that grows by blocks."""

    def __init__(self, empty: Records) -> None:
        self._blocks, self._count = [empty], 0

    def append(self, block: Records) -> int:
        """Returns the block's first row."""
        self._blocks.append(block.ravel())
        self._count += block.size
        return self._count - block.size

    def joined(self) -> Records:
        dtype = self._blocks[0].dtype  # as bytes, which NumPy joins without comparing fields block by block
        return np.concatenate([block.view(np.uint8) for block in self._blocks]).view(dtype)


class _Builder:
    def __init__(self, site: Site, grid: Grid, places: Places, ground: Ground) -> None:
        self._grid, self._ground = grid, ground
        self._votes = [votes(grid, grid.whole, places, np.flatnonzero(places.floor == floor)) for floor in grid.floors]
        self._reaches = Reach.zeros((len(grid.floors), len(site.aps)))
        self._layers = Layer.zeros((*self._reaches.shape, len(KINDS)))
        self._hearing, self._paths = _Rows(Hearing.zeros(0)), _Rows(Path.zeros(0))
        self.fits = [ApFit()] * len(site.aps)

    def add(self, completed: _Completed) -> None:
        region, kind, patch = completed.region, completed.kind, completed.patch
        ap, coverage, trend = region.fitted.ap, region.fitted.coverage, region.fitted.trends[kind]
        paths = trend.paths(patch)
        layer = Layer(self._paths.append(paths), paths.shape[-1], completed.noise, trend.is_sine)
        self._layers[region.floor_index, ap, kind.number] = astuple(layer)
        if kind is RSSI:  # every mapped AP has it, and it comes first
            all_votes = self._votes[region.floor_index][region.window.slices]
            hearing = coverage.hearing(self._grid, region.window, patch, paths["mean"][..., 0], all_votes)
            self._reaches[region.floor_index, ap] = astuple(Reach(*region.window, self._hearing.append(hearing)))
            self.fits[ap] = ApFit(places=len(coverage.heard))
        self.fits[ap] = trend.describe(self.fits[ap], float(patch.variance.mean()))

    def cells(self) -> Cells:
        log_prior, support = self._ground.log_prior, self._ground.support
        return Cells(self._reaches, self._layers, self._hearing.joined(), self._paths.joined(), log_prior, support)
