"""Ready-made scenes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from fpsim.scene import Ap, Array, Blocker, Floor, Scene, Wall

SHAPES = {
    "ell": ((0, 0), (28, 0), (28, 11), (15, 11), (15, 20), (0, 20)),
    "wedge": ((0, 0), (30, 0), (24, 19), (4, 14)),
    "hexagon": ((6, 0), (21, 0), (29, 9), (23, 20), (7, 21), (0, 11)),
}
OFF_THE_WALL_M = 0.3


def hall(seed: int = 0, *, blockers: int = 8, elements: int = 8, **changes: Any) -> Scene:
    """A 30 x 20 m hall at 60 GHz with six line arrays on its walls. The seed also places the blockers."""
    mounts = [(0.2, 0.2, 45), (29.8, 0.2, 135), (29.8, 19.8, -135), (0.2, 19.8, -45), (15, 0.2, 90), (15, 19.8, -90)]
    array = Array("ula", elements)
    aps = tuple(Ap(f"ap{n}", (x, y, 2.8), heading, array=array) for n, (x, y, heading) in enumerate(mounts, 1))
    drawn = np.random.default_rng([seed, 1]).uniform([3, 3, 0.3], [27, 17, 0.9], (blockers, 3)).round(2).tolist()
    scene = Scene(aps, seed=seed, blockers=tuple(Blocker(*values) for values in drawn))
    return replace(scene, **changes)


def odd_room(shape: str | Sequence[tuple[float, float]], seed: int = 0, **changes: Any) -> Scene:
    """A room at 60 GHz, turned by a random angle, with six line arrays, two partitions and four blockers.

    `shape` names one of SHAPES, or lists the corners counter-clockwise.
    """
    rng = np.random.default_rng([seed, 1])
    corners = (
        np.array(SHAPES[shape] if isinstance(shape, str) else shape) @ (1, 1j) * np.exp(1j * rng.uniform(0, math.tau))
    )
    corners -= complex(corners.real.min(), corners.imag.min())
    sides = np.roll(corners, -1) - corners

    def on_the_wall(number: int, side: int, share: float) -> Ap:
        inward = 1j * sides[side] / abs(sides[side])
        x, y = _point(corners[side] + share * sides[side] + OFF_THE_WALL_M * inward)
        return Ap(f"ap{number}", (x, y, 2.8), round(math.degrees(np.angle(inward)), 1), array=Array("ula", 8))

    def inside() -> complex:
        return complex(corners.mean() + rng.uniform(0.2, 0.6) * (rng.choice(corners) - corners.mean()))

    longest_first = np.argsort(-np.abs(sides).round(6), kind="stable").tolist()
    mounts = [(side, 0.3) for side in longest_first] + [(side, 0.75) for side in longest_first]
    ends = [(start := inside(), start + 4 * np.exp(1j * rng.uniform(0, math.tau))) for _ in range(2)]
    scene = Scene(
        aps=tuple(on_the_wall(number, *mount) for number, mount in enumerate(mounts[:6], 1)),
        size_m=_point(complex(corners.real.max(), corners.imag.max())),
        outline=tuple(map(_point, corners)),
        seed=seed,
        walls=tuple(Wall(_point(start), _point(end), echo_loss_db=5.0) for start, end in ends),
        blockers=tuple(Blocker(*_point(inside())) for _ in range(4)),
    )
    return replace(scene, **changes)


def high_bay(seed: int = 0, *, mezzanine: bool = False, **changes: Any) -> Scene:
    """A 30 x 20 m hall at 60 GHz with six 4 x 4 arrays on its ceiling, at 8 m.

    With a `mezzanine`, it is an L with two racks, and floor 1 is a deck at 4.5 m over one end.
    """
    mounts = [(5, 5), (15, 5), (25, 5), (5, 15), *([(13, 15), (10, 10)] if mezzanine else [(15, 15), (25, 15)])]
    array = Array("ura", rows=4, columns=4)
    aps = tuple(Ap(f"ap{n}", (x, y, 8.0), 40.0 * n, array=array) for n, (x, y) in enumerate(mounts, 1))
    scene = Scene(aps, seed=seed, floor_echo_loss_db=10.0)
    if mezzanine:
        outline = (0, 0), (30, 0), (30, 11), (16, 11), (16, 20), (0, 20)
        racks = tuple(((8, y), (24, y), (24, y + 1), (8, y + 1)) for y in (2.5, 6.5))
        floors = Floor(0, outline=outline, keep_out=racks), Floor(1, 4.5, ((0, 14), (16, 14), (16, 20), (0, 20)))
        scene = replace(scene, outline=outline, floor_tables=floors)
    return replace(scene, **changes)


def house(seed: int = 0, *, floors: int = 1, **changes: Any) -> Scene:
    """Six rooms of 4 x 4.5 m on each floor, at 2.4 GHz. Each has an AP by its outer wall that reports RSSI alone."""
    rng = np.random.default_rng([seed, 1])
    aps = [
        Ap(
            f"room{floor}{column}{row}",
            (4 * column + round(rng.uniform(0.5, 3.5), 1), 0.6 + 7.8 * row, 1.0),
            floor=floor,
        )
        for floor in range(floors)
        for column in range(3)
        for row in range(2)
    ]
    walls = Wall((4, 0), (4, 9), 4.0), Wall((8, 0), (8, 9), 4.0), Wall((0, 4.5), (12, 4.5), 4.0)
    scene = Scene(
        aps=tuple(aps),
        size_m=(12.0, 9.0),
        seed=seed,
        frequency_ghz=2.4,
        path_loss_exponent=2.2,
        power_dbm=-19.0,
        sensitivity_dbm=-97.0,
        shadowing_db=3.0,
        shadowing_length_m=1.7,
        rssi_noise_db=2.0,
        echo_loss_db=15.0,
        floor_loss_db=12.0,
        walls=walls,
    )
    return replace(scene, **changes)


def _point(at: complex) -> tuple[float, float]:
    return round(float(at.real), 2), round(float(at.imag), 2)
