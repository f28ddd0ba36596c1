"""An estimator of one's own, to be scored beside ours."""

import math
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fpstream.estimators.ellipse import r95_m
from fpstream.model.errors import FpstreamError
from fpstream.model.fixes import Fix, Point
from fpstream.model.matrix import Symmetric, eigenvalues
from fpstream.model.observations import Scans
from fpstream.offline.locator import Locator
from fpstream.offline.plain import Readings, readings_of

Factory = Callable[[Locator], Callable[[Readings], Any]]
_NO_COV = (math.nan, math.nan), (math.nan, math.nan)


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    x: float
    y: float
    floor: int = 0
    z: float = math.nan
    cov: tuple[tuple[float, float], tuple[float, float]] = _NO_COV


def load_factory(name: str) -> Factory:
    """From "FILE.py:FUNCTION". The file is run, and what it raises is the caller's to see whole."""
    file, _, function = name.rpartition(":")
    if not (file and Path(file).is_file()):
        raise FpstreamError(f"--estimator {name}: give a Python file and a function in it, as in mine.py:knn.")
    with redirect_stdout(sys.stderr):
        factory = runpy.run_path(file).get(function)
    if not callable(factory):
        raise FpstreamError(f"{file} has no function {function!r}.")
    return factory  # type: ignore[no-any-return]


def own_fixes(name: str, factory: Factory, locator: Locator, scans: Scans) -> list[Fix | None]:
    """It gets the readings alone, one scan at a time. What it prints must not land among the scores."""
    with redirect_stdout(sys.stderr):
        if not callable(estimate := factory(locator.using(locator.settings.matching.method))):
            raise FpstreamError(f"{name} must return a function, which is then called with each scan's readings.")
        return [_fix(name, estimate(readings)) if readings else None for readings in readings_of(scans, locator.aps)]


def _fix(name: str, returned: Any) -> Fix | None:
    if returned is None or isinstance(returned, Fix):
        return returned
    try:
        fields = (
            returned
            if isinstance(returned, dict)
            else dict(zip(("x", "y", "floor")[: len(returned)], returned, strict=True))
        )
        answer = msgspec.convert(
            {key: np.asarray(value).tolist() for key, value in fields.items()}, _Answer, strict=False
        )
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        wanted = "None, (x, y), (x, y, floor), or a dict with x, y and perhaps floor, z and cov"
        raise FpstreamError(f"{name} returned {returned!r:.80}: {error}. Return {wanted}.") from None
    (xx, xy), (_, yy) = answer.cov
    if not math.isfinite(answer.x + answer.y) or eigenvalues(Symmetric(xx, xy, yy))[0] <= 0:
        raise FpstreamError(
            f"{name} returned {returned!r:.80}: the position must be finite, and cov positive definite."
        )
    return Fix(
        device="",
        t=0.0,
        x=answer.x,
        y=answer.y,
        floor=answer.floor,
        crlb_m=None,
        cov=answer.cov,
        r95_m=math.nan if math.isnan(xx) else r95_m(Symmetric(xx, xy, yy)),
        aps=[],
        map=0,
        method=name,
        vx=0.0,
        vy=0.0,
        raw=Point(answer.x, answer.y),
        zones=(),
        z=answer.z,
        z_sd=math.nan,
    )
