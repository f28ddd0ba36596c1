"""Readings with no time of their own that come in a burst are of unknown age, so each AP's last stands for them all."""

from fpstream.model.observations import Reading
from fpstream.pipeline.grouping.group import Group
from fpstream.pipeline.grouping.history import History

AT_ONCE_S = 0.008  # no AP reports one device again this soon,
AT_ONCE_SHARE = 0.05  # nor after this share of the silence that went before
STALL_BEATS, STALL_S = 2.5, 0.5  # after a silence this long, what comes may be a backlog,
STEADY_GROUPS = 5  # if the device had kept its beat for this many groups
LONGEST_S = 0.5  # that one takes to arrive
MAX_BURST_S = 3.0  # that one is taken to cover
WAIT_S = 0.05  # for the rest of a burst


def follows_at_once(group: Group, reading: Reading, ap: int) -> bool:
    before = group.readings[ap]
    return reading.time_s - before.time_s < max(AT_ONCE_S, min(AT_ONCE_SHARE * before.gap_s, WAIT_S))


def goes_on(group: Group, reading: Reading, ap: int) -> bool:
    is_next = ap not in group.readings or follows_at_once(group, reading, ap)
    return is_next and reading.time_s - group.arrived_s < LONGEST_S


def may_be_backlog(group: Group, history: History) -> bool:
    """For the group that ends a silence."""
    if group.is_timed or not history.last or history.groups < STEADY_GROUPS:
        return False
    return group.time_s - history.last.time_s > max(STALL_S, STALL_BEATS * history.beat_s)


def supersede(group: Group, reading: Reading, ap: int) -> bool:
    """Drop that AP's earlier reading, if the group has one, and wait for more."""
    if not (older := group.readings.get(ap)):
        return False
    older.observations = []
    group.replaced += 1
    group.seq = None if group.seq is None else reading.seq
    group.time_s = reading.time_s
    group.deadline_s = reading.time_s + WAIT_S
    return True


def date_back(group: Group, history: History) -> None:
    """With `seq`, the transmissions that came together with a new one were made so many of its usual steps earlier."""
    if group.seq is not None and history.numbering:
        for other in history.open:
            if other.seq is not None and other.seq < group.seq and group.arrived_s - other.arrived_s < AT_ONCE_S:
                other.time_s = group.time_s - min((group.seq - other.seq) * history.numbering.step_s, MAX_BURST_S)
                other.is_spread = True


def settle(group: Group, history: History) -> None:
    """Even the last reading of a burst has waited, for half the time between two on average."""
    history.is_bursty = group.replaced > 0
    if group.replaced:
        transmissions = 1 + group.replaced / len(group.readings)
        group.doubt_s = group.readings[group.first_ap].gap_s / transmissions / 2
