"""A table's positions, in metres."""

from collections.abc import Callable

import numpy as np

from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.model.geodesy import site_xy
from fpstream.model.numeric import Real
from fpstream.model.site import Origin
from fpstream.tables.csvfile import SPELLINGS, CsvFile
from fpstream.tables.layout import Layout

LONGITUDES, LATITUDES = ("longitude", "lon", "lng", "long"), ("latitude", "lat")
SITE_DEG = 0.1  # the most that a site spans
TINY_SPAN, MANY_PLACES = 0.02, 5  # so many places so close together are in degrees, whatever the columns are called
FURTHEST_M = 20_000.0  # from the origin
_FIX = "Give them in metres, or name the site's zero with --origin LATITUDE LONGITUDE or as the config's [site] origin"

Numbers = Callable[[int, float], Real]  # of a column in which none may be missing, within a limit


def read_xy(file: CsvFile, layout: Layout, numbers: Numbers, *, is_survey: bool = False) -> Real:
    """(N, 2)"""
    names = [layout.x_column, layout.y_column]
    if names == [Layout.x_column, Layout.y_column] and not set(names) & set(file.keys):
        found = (next((name for name in its if name in file.keys), None) for its in (LONGITUDES, LATITUDES))
        names = [name or usual for name, usual in zip(found, names, strict=True)]
    columns = [file.require(name) for name in names]
    x_key, y_key = (file.keys[column] for column in columns)
    xy = np.column_stack([numbers(column, limits.MAX_COORDINATE_M) for column in columns])
    if not len(xy) or (np.abs(xy) > 180).any():
        return xy
    span = np.ptp(xy, axis=0).max()
    is_named = x_key in LONGITUDES + LATITUDES or file.unit(columns[0]) in SPELLINGS["°"]
    is_tiny = span < TINY_SPAN and is_survey and len(np.unique(xy, axis=0)) >= MANY_PLACES
    degrees = xy if y_key in LONGITUDES else xy[:, ::-1]
    is_at_the_origin = layout.origin and np.abs(degrees - layout.origin).max() < SITE_DEG and span < TINY_SPAN
    if not (is_tiny or is_at_the_origin or (is_named and span < SITE_DEG)):
        return xy
    where = f'{file.path}, columns "{file.names[columns[0]]}" and "{file.names[columns[1]]}"'
    if not layout.origin:
        raise TableError(f"{where}: the positions are degrees of longitude and latitude. {_FIX}.")
    return _in_metres(Origin(*layout.origin, layout.rotation_deg), degrees, where)


def _in_metres(origin: Origin, degrees: Real, where: str) -> Real:
    if not (abs(origin.latitude) <= 89 and np.abs(xy := site_xy(origin, degrees)).max() < FURTHEST_M):
        raise TableError(
            f"{where}: the positions lie far from the origin. Give its latitude first, then its longitude."
        )
    return xy.round(4)
