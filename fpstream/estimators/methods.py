"""The estimators by name. Each is loaded on first use, so that checking a config does not load the compiler."""

from typing import Annotated

from msgspec import Meta

from fpstream.model.site import Strict

DEFAULT = "posterior"

# Each names a function that makes a `protocol.Estimator` from a RadioMap and a Matching.
METHODS = {
    DEFAULT: "fpstream.estimators.posterior:posterior",
    "doa-lf": "fpstream.estimators.neighbours:doa_lf",
    "wknn": "fpstream.estimators.neighbours:wknn",
    "knn": "fpstream.estimators.neighbours:knn",
    "nn": "fpstream.estimators.neighbours:nn",
}


class Matching(Strict, frozen=True):
    """The [matching] table."""

    method: str = DEFAULT
    k: Annotated[int, Meta(ge=1, le=1000)] = 4
    scale_by_noise: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method {self.method!r} is not known. Use one of {', '.join(map(repr, METHODS))}")
