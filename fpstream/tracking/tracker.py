"""Runs the tracks of many devices at once. Between steps, each device keeps its own as plain bytes."""

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from msgspec import Struct

from fpstream.estimators.protocol import Estimates, no_hints
from fpstream.model.numeric import Real, Records, dtype_of
from fpstream.model.site import EVERYWHERE, Bounds
from fpstream.radiomap.header import Header, Heights
from fpstream.tracking.hints import FREE_EVERY, write_hints
from fpstream.tracking.track import FixErrors, Track, Tracked, Tracks, update_tracks

TRACK_BYTES = dtype_of(Track).itemsize
FLOAT_BYTES = np.dtype(float).itemsize


class SavedTrack(Struct, gc=False, eq=False):
    track: bytes  # a Track
    floor_belief: bytes = b""  # a float for each floor of the map, once it has had a scan

    @classmethod
    def new(cls, device: str) -> Self:
        return cls(_BLANKS[zlib.crc32(device.encode(errors="replace")) % FREE_EVERY])


def _blank(phase: int) -> bytes:
    track = Track.zeros(1)
    track["phase"] = phase
    return track.tobytes()


_BLANKS = [_blank(phase) for phase in range(FREE_EVERY)]


@lru_cache(4)
def _decks_m(heights: Heights) -> Real:
    return np.array(heights.decks_m, float)


class Tracker:
    """For one step. `saved` holds the track of each scan's device, and may hold one more than once."""

    def __init__(self, header: Header, saved: Sequence[SavedTrack], timings: Records, usual_heights_m: Real) -> None:
        self._header, self._timings = header, timings
        row_of: dict[SavedTrack, int] = {}
        of_scan = np.array([row_of.setdefault(track, len(row_of)) for track in saved], np.int64)
        self._saved = list(row_of)
        floors = len(header.grid.floors)
        no_belief = bytes(floors * FLOAT_BYTES)
        tracks = bytearray().join([track.track for track in self._saved])
        beliefs = bytearray().join(
            [track.floor_belief if len(track.floor_belief) == len(no_belief) else no_belief for track in self._saved]
        )
        self._tracks = Tracks(
            np.frombuffer(tracks, dtype_of(Track)),
            np.frombuffer(beliefs).reshape(-1, floors),
            of_scan,
            usual_heights_m,
            _decks_m(header.heights),
        )

    def hints(self) -> Records:
        hints = no_hints(len(self._timings))
        write_hints(self._tracks, self._timings, float(self._header.spacing_m), hints)
        return hints

    def update(self, estimates: Estimates, bounds: Bounds | None = None) -> Records:
        """A Tracked for each scan. The saved tracks move on."""
        trust, tracked = self._header.trust, Tracked.zeros(len(self._timings))
        x_min, y_min, x_max, y_max = bounds or EVERYWHERE
        errors = FixErrors(
            float(trust.steady_share),
            math.hypot(trust.lag_m, trust.frame_m),
            float(trust.cov_scale),
            (float(x_min), float(y_min), float(x_max), float(y_max)),
        )
        update_tracks(self._tracks, self._timings, estimates.rows, estimates.floor_chance, errors, tracked)
        tracks, beliefs = self._tracks.tracks.tobytes(), self._tracks.floor_beliefs.tobytes()
        belief_bytes = len(self._header.grid.floors) * FLOAT_BYTES
        for n, saved in enumerate(self._saved):
            saved.track = tracks[n * TRACK_BYTES : (n + 1) * TRACK_BYTES]
            saved.floor_belief = beliefs[n * belief_bytes : (n + 1) * belief_bytes]
        return tracked
