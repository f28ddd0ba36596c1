"""A survey's samples grouped into places, which are the unit of completion and of validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from fpstream.model.numeric import Index, Mask, Real

PLACE_M = 0.25  # samples this close together are one place
BLOCK_M = 1.0  # places this close together are held out together, so that a walked survey cannot validate itself
FOLDS = 5
LONE_SPACING_M = 2.0  # assumed until two blocks share a floor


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
        of_sample, first, samples = _cluster(xy, floor, PLACE_M)
        centres, floors = _means(of_sample, xy), floor[first]
        block, leader, _ = _cluster(centres, floors, BLOCK_M)
        fold = np.random.default_rng(0).permutation(len(leader))[block] % FOLDS
        return cls(centres, floors, samples, fold, of_sample, _spacing_m(_means(block, centres), floors[leader]))


def repeat_weight(samples: Real | Index) -> Real:
    """Repeats at one place share its fading, so many are worth two at most."""
    weight: Real = 2.0 * samples / (samples + 1.0)
    return weight


def strays(xy: Real) -> Mask:
    """Samples at up to two lone places far outside all the others, as a mistyped coordinate gives."""
    spots, of_sample = np.unique(np.round(xy), axis=0, return_inverse=True)
    if len(spots) < 8:
        return np.zeros(len(xy), bool)
    reach = np.quantile(np.linalg.norm(spots - np.median(spots, axis=0), axis=1), 0.75)
    second_nearest = KDTree(spots).query(spots, 3)[0][:, 2]
    lone: Mask = second_nearest > max(3 * reach, 30.0)
    return lone[of_sample.ravel()]


def _cluster(xy: Real, floor: Index, size_m: float) -> tuple[Index, Index, Index]:
    keys = np.column_stack(
        [floor, np.floor(xy / size_m + 0.13).astype(np.int64)]
    )  # round coordinates lie off the edges
    _, first, member, counts = np.unique(keys, axis=0, return_index=True, return_inverse=True, return_counts=True)
    return member.ravel(), first, counts


def _means(member: Index, xy: Real) -> Real:
    return np.column_stack([np.bincount(member, column) for column in xy.T]) / np.bincount(member)[:, None]


def _spacing_m(xy: Real, floor: Index) -> float:
    gaps = []
    for level in np.unique(floor):
        here = xy[floor == level]
        if len(here) > 1:
            gaps.append(KDTree(here).query(here, min(5, max(len(here) // 2, 2)))[0][:, 1:].mean(axis=1))
    return max(float(np.median(np.concatenate(gaps))), BLOCK_M) if gaps else LONE_SPACING_M
