"""A survey's samples grouped into places, which are the unit of completion and of validation."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from fpstream.model.maths import group_means
from fpstream.model.numeric import Index, Mask, Real

PLACE_M = 0.25  # samples this close together are one place
BLOCK_M = 1.0  # places this close together are held out together, so that a walked survey cannot validate itself
FOLDS = 5
MIN_REPEATS = 10  # repeated samples that it takes to measure the noise between them
LONE_SPACING_M = 2.0  # assumed until two blocks share a floor
SPACING_NEIGHBOURS = 4  # as on a square grid
OFF_THE_EDGES = 0.13  # of a cluster's side: an odd shift, so that round coordinates do not lie on its edges

MIN_SPOTS_FOR_STRAYS = 8  # fewer do not show where the site is
BULK = 0.75  # of the spots, whose distance from the middle measures the site
STRAY_REACHES, STRAY_M = 3.0, 30.0  # a stray is this many times that far from the others, and beyond any room


@dataclass(frozen=True, slots=True)
class Places:
    xy: Real  # (P, 2)
    floor: Index  # (P,)
    samples: Index  # (P,) how many
    fold: Index  # (P,) the cross-validation fold
    of_sample: Index  # (N,)
    spacing_m: float  # the typical distance between neighbours

    def __len__(self) -> int:
        return len(self.xy)

    @classmethod
    def of(cls, xy: Real, floor: Index) -> Self:
        places = _cluster(xy, floor, PLACE_M)
        blocks = _cluster(places.xy, places.floor, BLOCK_M)
        fold_of_block = np.random.default_rng(0).permutation(len(blocks.xy)) % FOLDS
        return cls(
            xy=places.xy,
            floor=places.floor,
            samples=np.bincount(places.of_member),
            fold=fold_of_block[blocks.of_member],
            of_sample=places.of_member,
            spacing_m=_spacing_m(blocks),
        )


def repeat_weight(samples: Real | Index) -> Real:
    """2n / (n + 1): repeats at one place share its fading, so many are worth two at most."""
    weight: Real = 2.0 * samples / (samples + 1.0)
    return weight


def strays(xy: Real) -> Mask:
    """Samples at up to two lone places far outside all the others, as a mistyped coordinate gives."""
    spots, of_sample = np.unique(np.round(xy), axis=0, return_inverse=True)
    if len(spots) < MIN_SPOTS_FOR_STRAYS:
        return np.zeros(len(xy), bool)
    reach_m = np.quantile(np.linalg.norm(spots - np.median(spots, axis=0), axis=1), BULK)
    distances_m, _ = scipy.spatial.KDTree(spots).query(spots, 3)  # itself, and the two nearest
    lone: Mask = distances_m[:, -1] > max(STRAY_REACHES * reach_m, STRAY_M)
    return lone[of_sample.ravel()]


class _Clusters(NamedTuple):
    xy: Real
    floor: Index
    of_member: Index


def _cluster(xy: Real, floor: Index, size_m: float) -> _Clusters:
    squares = np.floor(xy / size_m + OFF_THE_EDGES).astype(np.int64)
    _, first, of_member = np.unique(np.column_stack([floor, squares]), axis=0, return_index=True, return_inverse=True)
    return _Clusters(group_means(of_member.ravel(), xy), floor[first], of_member.ravel())


def _spacing_m(blocks: _Clusters) -> float:
    gaps_m = []
    for floor in np.unique(blocks.floor):
        here = blocks.xy[blocks.floor == floor]
        if len(here) > 1:
            neighbours = np.clip(len(here) // 2 - 1, 1, SPACING_NEIGHBOURS)
            distances_m, _ = scipy.spatial.KDTree(here).query(here, neighbours + 1)
            gaps_m.append(distances_m[:, 1:].mean(axis=1))
    return max(float(np.median(np.concatenate(gaps_m))), BLOCK_M) if gaps_m else LONE_SPACING_M
