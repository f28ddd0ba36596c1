"""The map's arrays: what each AP is expected to measure in each cell, and how surely."""

from typing import NamedTuple

from fpstream.model.numeric import Float32, Int32, Real, Record, Records


class Reach(Record, gc=False):
    """The window of one floor outside which one AP hears nothing. All zero where it hears none of the floor.

    Its cells are numbered row by row: node (i + a, j + b) is cell a * nj + b.
    """

    i: Int32
    j: Int32
    ni: Int32
    nj: Int32
    first: Int32  # its first cell's row in `hearing`


class Hearing(Record, gc=False):
    """The chances that an AP hears a device in a cell, and that it does not."""

    log_heard: Float32
    log_silent: Float32


class Layer(Record, gc=False):
    """One kind of measurement over one Reach. All zero where the map does not have it."""

    first: Int32  # its first cell's first row in `paths`
    paths: Int32  # for each cell; the direct one comes first
    noise: Float32  # the variance of repeats at one place, which sets the Cramér-Rao bound
    is_sine: bool  # that noise is at broadside, and grows by `end_fire_stretch`
    is_bare: bool = False  # its paths are those of every cell, and lack the geometry


class Cells(NamedTuple):
    reaches: Records  # (floors, APs) of Reach
    layers: Records  # (floors, APs, kinds) of Layer
    hearing: Records  # of Hearing
    paths: Records  # of Path
    log_prior: Real  # (floors, nx, ny) float32; -inf where nobody can be
    support: Real  # (floors, nx, ny) float32, 0 to 1: how well the survey covers the cell
