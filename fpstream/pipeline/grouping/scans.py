"""From closed groups to scans, in which each observation has its age."""

import math

import numpy as np

from fpstream.model.observations import MOSTLY_NEW, Observation, Reading, Scans, Timing, Transmissions
from fpstream.pipeline.grouping.group import Group
from fpstream.pipeline.liveness import members
from fpstream.pipeline.timing.pace import Paces

UNSEEN_SHARE = 0.35  # of the readings' mean age: how long a turn goes unseen by the few that are new
MAX_UNSEEN_S = 0.3  # older readings count for little in any case


def transmissions_of(groups: list[Group], paces: Paces) -> Transmissions:
    start, observations, timings, signals = [0], list[Observation](), [], []
    for group in groups:
        timing = Timing(group.time_s, group.novelty, group.silence_counts, max(group.doubt_s, paces.doubt_s))
        timing.is_told = group.is_told
        readings = group.readings | group.earlier if group.earlier else group.readings
        has_ages = group.earlier or group.is_spread
        for reading in readings.values():
            if reading.observations:
                signals.append(reading.signal)
                observations += _aged(reading, group.time_s) if has_ages else reading.observations
        if has_ages:
            timing.doubt_s = math.hypot(timing.doubt_s, _unseen_s(group))
        if group.missing:
            observations += map(Observation.unknown, members(group.missing))
        if paces.any_smoothed:
            timing.smoothing_s = max(paces.of[ap].smoothing_s for ap in group.readings)
        start.append(len(observations))
        timings.append(timing)
    packed = Scans(
        np.array(start), Observation.array(observations), np.frombuffer(bytearray().join(signals), np.complex64)
    )
    devices, partitions = [group.device for group in groups], [group.partition for group in groups]
    return Transmissions(devices, Timing.array(timings), packed, partitions=partitions)


def _aged(reading: Reading, time_s: float) -> list[Observation]:
    return [
        Observation(one.ap, one.kind, one.value, one.variance, time_s - reading.time_s, one.signal_size, one.sector)
        for one in reading.observations
    ]


def _unseen_s(group: Group) -> float:
    if not group.earlier or group.novelty > MOSTLY_NEW:
        return 0.0
    total_s = sum(group.time_s - reading.time_s for reading in group.earlier.values())
    return min(UNSEEN_SHARE * total_s / (len(group.earlier) + len(group.readings)), MAX_UNSEEN_S)
