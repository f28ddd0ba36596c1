"""Builds a radio map: fit each AP's trends, complete their residuals by SLR, and lay out the cells."""

from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from fpstream.kinds import AOA, BEAMS, KINDS, LEADING_KINDS, RSSI, Kind
from fpstream.kinds.beams.trend import MAX_FEATURES
from fpstream.kinds.kind import ApFit, Patch
from fpstream.kinds.paths import Path
from fpstream.mapping.coverage import votes
from fpstream.mapping.delays.fit import with_delay_images
from fpstream.mapping.echoes.shares import with_echoes
from fpstream.mapping.grid_choice import choose_grid
from fpstream.mapping.heights import heights_of, viewpoint_of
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
        sheets = [_sheets(region, kind, grid, places) for region, kind in layers]
        if lead not in tunings:
            tunings[lead] = tune([*chain.from_iterable(sheets)])
        for completed in _complete(layers, sheets, tunings[lead], grid, ground):
            builder.add(completed)
    builder.add_geometry(site, regions)
    heights, fits = heights_of(site, grid, fitted.aps), tuple(builder.fits)
    header = Header(grid, tuple(site.ap_ids), fits, places.spacing_m, fitted.weakest_dbm, heights, len(survey))
    plain = RadioMap(header, builder.cells(), Echoes.none(len(site.aps)), Echoes.none(len(site.aps)))
    echoing = with_echoes(plain.within(site), {ap: known.echoes for ap, known in knowledge.items() if known.echoes})
    return with_delay_images(echoing, {ap: known.delays for ap, known in knowledge.items() if known.delays}), tunings


def _lay_out(site: Site, places: Places, aps: list[FittedAp]) -> tuple[Grid, Ground, list[_Region]]:
    """The finest grid that keeps the map within its limit, by `_weight`."""
    has_angles, coarser = any(AOA in fitted.trends for fitted in aps), 1.0
    has_sweeps = any(BEAMS in fitted.trends for fitted in aps)
    while True:
        grid = choose_grid(site, places, has_angles=has_angles, has_sweeps=has_sweeps, coarser=coarser)
        ground = ground_of(site, grid, places, {fitted.ap for fitted in aps if fitted.needs_a_survey})
        is_surveyed = ground.unvisited.max() < MOSTLY_UNVISITED
        windows = [fitted.coverage.window(grid, trusts_edge=is_surveyed) for fitted in aps]
        regions = [
            _Region(fitted, floor_index, window)
            for fitted, window in zip(aps, windows, strict=True)
            for floor_index in fitted.coverage.floor_indices(grid)
        ]
        cells = sum(region.window.size * _weight(region.fitted) for region in regions)
        if cells <= limits.MAX_MAP_CELLS:
            return grid, ground, regions
        coarser *= SPARE * np.sqrt(cells / limits.MAX_MAP_CELLS)


def _weight(fitted: FittedAp) -> int:
    """Of one cell: a further kind counts as two cells more, and a sweep as many as it may have features."""
    return sum(MAX_FEATURES if kind.is_sweep else 2 for kind in fitted.trends) - 1


def _sheets(region: _Region, kind: Kind, grid: Grid, places: Places) -> list[FoldedSheet]:
    """The residuals on the region's floor, in units of their spread: one sheet, or one for each feature."""
    residuals, window = region.fitted.trends[kind].residuals, region.window
    here = places.floor[residuals.place] == grid.floors[region.floor_index]
    place = residuals.place[here]
    cells = grid.cells(places.xy[place]) - (window.i, window.j)
    scaled = np.atleast_2d(residuals.value[here].T) / np.sqrt(residuals.variance)
    return [FoldedSheet(Sheet(window.shape, cells, its, residuals.weight[here]), places.fold[place]) for its in scaled]


def _complete(
    layers: list[tuple[_Region, Kind]], sheets: list[list[FoldedSheet]], tuning: SlrTuning, grid: Grid, ground: Ground
) -> Iterator[_Completed]:
    grids = iter(tuning.complete([folded.sheet for its in sheets for folded in its]))
    for (region, kind), its in zip(layers, sheets, strict=True):
        values = np.stack([next(grids) for _ in its], axis=-1) if kind.is_sweep else next(grids)
        residuals, floor = region.fitted.trends[kind].residuals, grid.floors[region.floor_index]
        source = region.fitted.coverage.path_loss
        patch = Patch(
            xy=grid.nodes(region.window),
            cell_m=grid.cell_m,
            floor=floor,
            is_in_view=not source.building.decks(floor, source.floor),
            residual=values * np.sqrt(residuals.variance),
            variance=residuals.noise + residuals.variance * tuning.unexplained(its[0].sheet),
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
        layer = Layer(self._paths.append(paths), paths.shape[-1], trend.noise(completed.noise), trend.is_sine)
        self._layers[region.floor_index, ap, kind.number] = astuple(layer)
        if kind is RSSI:  # every mapped AP has it, and it comes first
            all_votes = self._votes[region.floor_index][region.window.slices]
            hearing = coverage.hearing(self._grid, region.window, patch, paths["mean"][..., 0], all_votes)
            self._reaches[region.floor_index, ap] = astuple(Reach(*region.window, self._hearing.append(hearing)))
            self.fits[ap] = ApFit(places=len(coverage.heard))
        self.fits[ap] = trend.describe(self.fits[ap], float(patch.variance.mean()))

    def add_geometry(self, site: Site, regions: list[_Region]) -> None:
        """Each AP's viewpoint, and bare layers for the kinds that it may yet send."""
        layers = {}
        for kind, is_in_view in product(KINDS, (False, True)):
            if (paths := kind.bare_paths(is_in_view=is_in_view)) is not None:
                layer = Layer(self._paths.append(paths), len(paths), paths["variance"][0], is_sine=False, is_bare=True)
                layers[kind, is_in_view] = astuple(layer)
        for fitted, floor_index, _ in regions:
            source, fit = fitted.coverage.path_loss, self.fits[fitted.ap]
            self.fits[fitted.ap] = replace(fit, viewpoint=fit.viewpoint or viewpoint_of(site, fitted))
            is_in_view = not source.building.decks(self._grid.floors[floor_index], source.floor)
            for kind in KINDS if site.aps[fitted.ap].position else ():
                if kind not in fitted.trends and (kind, is_in_view) in layers:
                    self._layers[floor_index, fitted.ap, kind.number] = layers[kind, is_in_view]

    def cells(self) -> Cells:
        log_prior, support = self._ground.log_prior, self._ground.support
        return Cells(self._reaches, self._layers, self._hearing.joined(), self._paths.joined(), log_prior, support)
