"""Readings that come after others of their transmission: what they show of their AP, and which are worth a wait."""

from fpstream.model.observations import Reading
from fpstream.pipeline.grouping.group import SAME_S, Group
from fpstream.pipeline.grouping.history import History, is_most
from fpstream.pipeline.grouping.numbering import Numbering
from fpstream.pipeline.liveness import members
from fpstream.pipeline.timing.pace import NOTABLE_S, Paces

MAX_PATIENCE_S = 3.0  # that a group waits for APs that lag
FLUSH_BEATS = 1.0  # the newest reading of a burst has waited for up to a beat


class Lateness:
    def __init__(self, paces: Paces) -> None:
        self._paces = paces

    def note_joining(self, group: Group, reading: Reading, ap: int, received_s: float) -> None:
        """For a reading that arrives after its group's moment, or has another."""
        group.is_spread |= abs(reading.time_s - group.time_s) > SAME_S
        moment_s = reading.time_s if group.seq is None else min(reading.time_s, group.arrived_s)
        self._paces.of[ap].note_delay(received_s - moment_s)

    def set_aside(
        self, history: History, reading: Reading, ap: int, received_s: float, is_timed: bool, window_s: float
    ) -> bool:
        """If it belongs to a group that has closed, give it that moment and keep it for the next scan."""
        if not (last := history.last):
            return False
        if reading.seq is not None and history.numbering and self._paces.seq_is_moment:
            moment_s = self._moment_by_seq(history.numbering, last, reading, ap, received_s, window_s)
        else:
            moment_s = self._moment_by_time(history, last, reading, ap, is_timed, window_s)
        if moment_s is None:
            return False
        reading.time_s, delay_s = moment_s, received_s - moment_s
        self._paces.of[ap].note_delay(delay_s)
        if not last.mask >> ap & 1:
            history.keep_for_later(ap, reading, in_step=delay_s < history.wait_s(window_s))
        return True

    def _moment_by_seq(
        self, numbering: Numbering, last: Group, reading: Reading, ap: int, received_s: float, window_s: float
    ) -> float | None:
        """None for a new transmission. Also counts where two clocks that agree give one `seq` two moments."""
        paces, waited_s, is_newest = self._paces.of, received_s - last.arrived_s, reading.seq == numbering.newest
        if is_newest and waited_s < window_s / 2:
            return last.time_s
        if not numbering.steps and last.mask >> ap & 1:
            return None
        is_later = reading.time_s - last.time_s > window_s
        if is_newest and is_later and numbering.steps and not last.mask >> ap & 1:
            self._paces.dissent += paces[ap].agrees_with(paces[last.first_ap])
        return numbering.moment_of(reading.seq or 0, 1 << ap, waited_s, paces[ap].peak_delay_s)

    def _moment_by_time(
        self, history: History, last: Group, reading: Reading, ap: int, is_timed: bool, window_s: float
    ) -> float | None:
        """None for a new transmission. Also learns a lag from a `t` that the last one had."""
        bit, pace, after_s = 1 << ap, self._paces.of[ap], reading.time_s - last.time_s
        if last.mask & bit:
            is_late = after_s < 0 and (is_timed or pace.hidden_lag_s > 0)
        elif is_timed and after_s > window_s and self._has_same_t(last, reading, ap):
            self._paces.add_hidden_lag(ap, after_s)
            return last.time_s
        else:
            is_just_behind = after_s < history.closeness_s(window_s) / 2 and is_most(last.mask, history.heard | bit)
            is_late = after_s < 0 or is_just_behind
        return reading.time_s if is_late else None

    def wait_for_laggards(self, group: Group, expected: int, window_s: float) -> None:
        """Only where the prompt APs are too few for a fix, and the others' readings can be matched to the group."""
        paces, can_match = self._paces.of, group.seq is not None or group.is_timed
        awaited = members(expected & ~group.mask)
        delays_s = {ap: paces[ap].peak_delay_s if can_match else paces[ap].hidden_lag_s for ap in awaited}
        if not (laggards := sum(1 << ap for ap, delay_s in delays_s.items() if delay_s > window_s)):
            return
        if group.arrived_s - group.time_s > window_s:
            laggards |= group.mask
        if not is_most(expected & ~laggards, expected):
            group.is_patient = True
            longest_s = min(max(delays_s.values()), MAX_PATIENCE_S)
            group.deadline_s = max(group.deadline_s, group.time_s + longest_s + window_s)

    def doubt_s(self, group: Group, history: History) -> float:
        """If even its first AP is often late, all send in bursts, and none shows the true moment."""
        pace = self._paces.of[group.first_ap]
        if pace.lag_s - pace.hidden_lag_s <= NOTABLE_S:
            return 0.0
        return FLUSH_BEATS * (
            min(pace.clock.spacing_s, history.beat_s) if group.is_timed else history.beat_s * group.is_patient
        )

    def _has_same_t(self, group: Group, reading: Reading, ap: int) -> bool:
        """Then they are of one transmission, and the clocks are right: no two wrong ones would say so."""
        paces, first_ap = self._paces.of, group.first_ap
        apart_s = paces[ap].own_time(reading.time_s) - paces[first_ap].own_time(group.readings[first_ap].time_s)
        return group.is_timed and abs(apart_s) < SAME_S
