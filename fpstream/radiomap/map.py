"""The radio map."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import Kind
from fpstream.kinds.kind import ApFit
from fpstream.model.errors import MapError
from fpstream.model.numeric import Mask, Records
from fpstream.model.regions import are_in_bounds, regions_of
from fpstream.model.site import Site
from fpstream.radiomap.cells import Cells
from fpstream.radiomap.echoes import MAX_DELAY_IMAGES, MAX_IMAGES, Echoes
from fpstream.radiomap.grid import Window
from fpstream.radiomap.header import Header


@dataclass(frozen=True, slots=True)
class RadioMap:
    header: Header
    cells: Cells
    echoes: Echoes
    delays: Echoes

    def with_header(self, **changes: object) -> "RadioMap":
        return dataclasses.replace(self, header=replace(self.header, **changes))

    def with_cells(self, **changes: Any) -> "RadioMap":
        return dataclasses.replace(self, cells=self.cells._replace(**changes))

    def for_aps(self, ap_ids: Sequence[str]) -> "RadioMap":
        """The same map, indexed by another list of APs. It knows nothing of the new ones."""
        header, cells = self.header, self.cells
        fits = dict(zip(header.ap_ids, header.fits, strict=True))
        return RadioMap(
            replace(header, ap_ids=tuple(ap_ids), fits=tuple(fits.get(ap, ApFit()) for ap in ap_ids)),
            cells._replace(
                reaches=_reordered(cells.reaches, header.ap_ids, ap_ids, axis=1),
                layers=_reordered(cells.layers, header.ap_ids, ap_ids, axis=1),
            ),
            *(
                its._replace(antennas=_reordered(its.antennas, header.ap_ids, ap_ids, axis=0))
                for its in (self.echoes, self.delays)
            ),
        )

    def for_site(self, site: Site) -> "RadioMap":
        """For its APs, and within its bounds: either may have changed since the map was built."""
        radio_map = self.for_aps(site.ap_ids)
        arrays = [ap.array for ap in site.aps]
        radio_map = RadioMap(
            radio_map.header, radio_map.cells, radio_map.echoes.for_arrays(arrays), radio_map.delays.for_arrays(arrays)
        )
        if not radio_map.knows.any():
            raise MapError("none of the map's APs is in the config")
        return radio_map.within(site)

    def within(self, site: Site) -> "RadioMap":
        """With nobody in the cells that lie wholly outside its bounds, its floors, or where one can be on those."""
        grid, regions = self.header.grid, regions_of(site)
        xy, slack_m = grid.nodes(grid.whole), grid.cell_m / 2
        is_open = np.tile(are_in_bounds(site, xy, slack_m), (len(grid.floors), 1, 1))
        for index, floor in enumerate(grid.floors):
            if floor in regions:
                is_open[index] &= regions[floor].holds(xy, slack_m)
            elif site.floors:
                is_open[index] &= floor in site.floor_numbers
        if is_open.all():
            return self
        log_prior = np.where(is_open, self.cells.log_prior, np.float32(-np.inf))
        if not np.isfinite(log_prior).any():
            raise MapError("the map lies outside the site's bounds and floors")
        return self.with_cells(log_prior=log_prior, support=self.cells.support * is_open).with_header(has_edges=True)

    def for_kinds(self, kinds: Sequence[str]) -> "RadioMap":
        """The same map, indexed by another list of kinds."""
        layers = _reordered(self.cells.layers, self.header.kinds, kinds, axis=2)
        return self.with_cells(layers=layers).with_header(kinds=tuple(kinds))

    @property
    def knows(self) -> Mask:
        """(APs, kinds) whether any floor has that layer."""
        return np.asarray(self.cells.layers["paths"].any(axis=0))

    def floor_indices(self, ap: int) -> list[int]:
        """Of the floors that an AP reaches."""
        return np.flatnonzero(self.cells.reaches["ni"][:, ap]).tolist()

    def window(self, floor_index: int, ap: int) -> Window:
        reach = self.cells.reaches[floor_index, ap]
        return Window(*(int(reach[name]) for name in Window._fields))

    def hearing(self, floor_index: int, ap: int) -> Records:
        """(ni, nj) of Hearing, over the AP's window."""
        window, first = self.window(floor_index, ap), self.cells.reaches["first"][floor_index, ap]
        return self.cells.hearing[first : first + window.size].reshape(window.shape)

    def paths(self, floor_index: int, ap: int, kind: Kind) -> Records:
        """(ni, nj, paths) of Path, over the AP's window. A layer that is missing or bare has no paths."""
        window, layer = self.window(floor_index, ap), self.cells.layers[floor_index, ap, kind.number]
        first, paths = int(layer["first"]), 0 if layer["is_bare"] else int(layer["paths"])
        return self.cells.paths[first : first + window.size * paths].reshape(*window.shape, paths)

    def validate(self) -> None:
        """Compiled code trusts these shapes and indices, and a fix must hold no NaN."""
        header, cells, grid = self.header, self.cells, self.header.grid
        by_ap = len(grid.floors), len(header.ap_ids)
        if not (
            len(header.fits) == len(header.ap_ids)
            and len(header.heights.elevations_m) == len(header.heights.storeys) == len(grid.floors)
            and cells.reaches.shape == by_ap
            and cells.layers.shape == (*by_ap, len(header.kinds))
            and cells.hearing.ndim == cells.paths.ndim == 1
            and cells.log_prior.shape == cells.support.shape == grid.shape
        ):
            raise MapError("the map's arrays do not match its header")
        reaches, layers = cells.reaches, cells.layers
        sizes = reaches["ni"].astype(np.int64) * reaches["nj"]
        if (
            any((field < 0).any() for field in (*_fields(reaches), *_fields(layers)))
            or (reaches["i"] > grid.nx - reaches["ni"]).any()
            or (reaches["j"] > grid.ny - reaches["nj"]).any()
            or (reaches["first"] + sizes > len(cells.hearing)).any()
            or (
                layers["first"] + np.where(layers["is_bare"], 1, sizes[..., None]) * layers["paths"] > len(cells.paths)
            ).any()
        ):
            raise MapError("the map's windows lie outside its arrays")
        if not all(
            np.isfinite(field).all() for table in (cells.hearing, cells.paths, layers) for field in _fields(table)
        ):
            raise MapError("the map holds values that are not finite")
        if not np.isfinite(cells.log_prior).any() or not len(cells.hearing):
            raise MapError("the map has no cell where a device could be")
        self.echoes.validate(reaches, MAX_IMAGES)
        self.delays.validate(reaches, MAX_DELAY_IMAGES)


def of_the_likeliest(paths: Records, field: str = "mean") -> np.ndarray:
    """That field of the likeliest of the paths (..., paths) in each cell. NaN if there are none."""
    if not paths.shape[-1]:
        return np.full(paths.shape[:-1], np.nan)
    likeliest = paths["weight"].argmax(axis=-1)[..., None]
    return np.take_along_axis(paths[field], likeliest, axis=-1)[..., 0]


def _fields(table: Records) -> list[np.ndarray]:
    return [table[name] for name in table.dtype.names or ()]


def _reordered(table: Records, names: Sequence[str], wanted: Sequence[str], axis: int) -> Records:
    """With zeros for the names that are new."""
    position = {name: n for n, name in enumerate(names)}
    order = np.array([position.get(name, -1) for name in wanted])
    reordered = table.take(order, axis)
    np.moveaxis(reordered, axis, 0)[order < 0] = 0
    return reordered
