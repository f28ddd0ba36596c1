"""What becomes of a group that has closed: its moment, whether it gives a scan, and what else that scan holds."""

from statistics import fmean, median, pstdev

from fpstream.pipeline.grouping.group import Group
from fpstream.pipeline.grouping.history import LEAST_FRESH_S, History, is_most
from fpstream.pipeline.grouping.numbering import Numbering
from fpstream.pipeline.liveness import members

NEXT_BEATS = 1.5  # within this, a device that most APs report in step will have its next fix anyway
UNREST_DOUBTS, MOST_UNREST_S = 3.0, 0.6  # uneven gaps may be uneven delays
STEPPED_S = 0.5  # a time this far before the others of its transmission is a clock's fault
TELLING_APS = 3  # a new device's first group of this many is no chance meeting of APs that are out of step


def settle_moment(group: Group, history: History) -> None:
    """For a group whose readings' times differ. Those that are of one transmission are given one time."""
    times_s = [reading.time_s for reading in group.readings.values()]
    if group.seq is not None:
        # Delays only make times later. But one that is far earlier than the rest is a clock that has stepped back.
        soonest_s = median(times_s) - STEPPED_S
        early_s = min(time_s for time_s in times_s if time_s >= soonest_s)
        _move_to(group, min(early_s, group.arrived_s if group.is_timed else group.time_s))
    elif not group.is_timed and is_most(group.mask, history.heard | group.mask):
        # Whether they were measured together or only arrived so, this is close.
        group.doubt_s = pstdev(times_s)
        _move_to(group, fmean(times_s))
    group.time_s = max(reading.time_s for reading in group.readings.values())


def _move_to(group: Group, time_s: float) -> None:
    group.is_spread = False
    for reading in group.readings.values():
        reading.time_s = time_s


def count_and_tell(group: Group, history: History) -> bool:
    """Count its `seq`. Returns whether it gives a fix: a `seq` has one, also where it is not grouped by."""
    if (seq := group.readings[group.first_ap].seq) is not None:
        numbering = history.numbering = history.numbering or Numbering(seq, group.time_s, 0)
        waited_s = group.time_s - numbering.newest_s
        if group.seq is None and numbering.aps and numbering.moment_of(seq, group.mask, waited_s, 0.0) is not None:
            return False
        numbering.advance(seq, group.time_s, group.mask)
    return not _is_straggler(group, history)


def _is_straggler(group: Group, history: History) -> bool:
    """Whether it came between two transmissions that most APs report together. Alone, it would give a worse fix."""
    last = history.told
    if not last or last.mask & group.mask or not is_most(last.mask, history.heard | group.mask):
        return False
    return group.time_s - last.time_s < (NEXT_BEATS * history.beat_s or LEAST_FRESH_S)


def complete(group: Group, history: History, max_age_s: float | None, *, carries_all: bool) -> None:
    """A group of most APs only takes in readings that no scan has had. A lesser one takes all that are fresh."""
    if history.last and group.time_s < history.last.time_s:  # a device's fixes never go back in time
        group.time_s, group.is_spread = history.last.time_s, True
    before = history.latest.get(first_ap := group.first_ap)
    if before and (gap_s := group.readings[first_ap].time_s - before.time_s) > 0:
        history.note_gap(gap_s)
    history.groups += 1
    history.latest.update(group.readings)
    history.heard |= group.mask
    history.unspent &= ~group.mask
    if history.heard != group.mask:
        history.let_age(history.heard & ~group.mask, group.time_s, max_age_s)
    if (history.heard == group.mask or is_most(group.mask, history.heard)) and not carries_all:
        history.in_step |= group.mask
        taken = history.unspent
    else:
        taken = history.heard & ~group.mask
    if taken:
        group.earlier = {ap: history.latest[ap] for ap in members(taken)}
        group.novelty = group.mask.bit_count() / (group.mask | taken).bit_count()
    history.unspent = 0
    if not group.is_timed and group.seq is None and (taken or group.doubt_s):  # nothing shows how long they took
        group.doubt_s = max(group.doubt_s, min(UNREST_DOUBTS * history.unrest_s, MOST_UNREST_S))
    group.missing = history.heard & ~group.mask & ~taken
    has_had_a_round = 0 < history.beat_s <= group.time_s - history.since_s
    group.silence_counts = has_had_a_round or len(group.readings) >= TELLING_APS
    history.last = group
    if group.is_told:
        history.told = group
    else:
        history.in_step &= ~group.mask
    history.settle_awaited()
