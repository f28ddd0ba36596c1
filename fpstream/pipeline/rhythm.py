"""Learns how seldom a device transmits, so that it is not lost between two transmissions."""

from msgspec import Struct

BRIEF_S = 3.0  # the fixes of one transmission lie within this. A device that was heard for longer was not resting
MAX_BEAT_S = 300.0
ALIKE = 2.2  # two silences within this factor are one beat, though a transmission may have been missed
MISSED_BEATS = 3.2  # before a device is lost
MEMORY_S = 900.0  # a tag that is quick while it moves will be slow again when it rests


class Rhythm(Struct, gc=False):
    woke_s: float  # when its last silence ended
    silence_s: float = 0.0  # that one's length, if the device had only been heard briefly before it
    beat_s: float = 0.0

    def patience_s(self, seen_s: float) -> float:
        return MISSED_BEATS * self.beat_s if seen_s - self.woke_s <= MEMORY_S else 0.0

    def note_silence(self, from_s: float, to_s: float) -> None:
        """It takes two in a row to make a beat: one is as likely an absence."""
        awake_s, silence_s = from_s - self.woke_s, to_s - from_s
        if awake_s > MEMORY_S:
            self.beat_s = 0.0
        if awake_s > BRIEF_S or silence_s > MAX_BEAT_S:
            silence_s = 0.0
        shorter_s, longer_s = sorted((silence_s, self.silence_s))
        if 0 < longer_s <= ALIKE * shorter_s:
            self.beat_s = shorter_s
        self.woke_s, self.silence_s = to_s, silence_s
