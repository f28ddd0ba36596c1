"""Reads an AP's clock without trusting it.

A message arrives at t + offset + delay, and the delay is never negative. So the least recent value of arrival − t is
the offset, and what a message exceeds it by is how long it was held up. A delay that never ends looks like an offset.
"""

import math

# A backlog has caught up within a span, so a delay that outlasts one is a step of the clock.
SPAN_S, SPAN_MESSAGES = 1.0, 3
LONGEST_SPAN_S = 10.0  # however few messages it has
STEP_S = 0.25  # less than this is drift or jitter,
DRIFT_SHARE = 0.1  # of which each span takes over this much
CALM_S = 0.05  # where delays vary by less than this
DISORDER_KEPT, MOST_DISORDER_S = 0.9, 3.0  # from one span to the next; more than the second was a stall
SPACING_SHARE = 0.05
WHOLE_S = 1e-9  # a clock that only ever moves by whole seconds says less than the arrival does


class Clock:
    def __init__(self) -> None:
        self.offset_s = math.inf
        self.is_usable = False
        self._is_fine = False
        self._steps = 0  # spans in a row that ended with one
        self.spacing_s = 0.0  # between two of its times
        self._newest_t = self._settled_t = -math.inf  # now, and when the span started
        self._disorder_s = 0.0  # by how much its delays vary
        self._span_start_s = -math.inf
        self._span_messages = 0
        self._span_least_s, self._span_most_s = math.inf, -math.inf  # of arrival − t

    def moment(self, t: float, received_s: float) -> float:
        """When a message was measured, on the receiver's clock. Its arrival, while this clock is not usable."""
        offset_s = received_s - t
        span_s = received_s - self._span_start_s
        if self._span_messages and span_s > (SPAN_S if self._span_messages >= SPAN_MESSAGES else LONGEST_SPAN_S):
            self._end_span(received_s)
        self._span_messages += 1
        if offset_s < self._span_least_s:
            self._span_least_s = offset_s
        if t != self._newest_t:
            self._advance(t, offset_s, received_s)
        if offset_s < self.offset_s:
            self.offset_s = offset_s
        return t + self.offset_s if self.is_usable else received_s

    def _advance(self, t: float, offset_s: float, received_s: float) -> None:
        if not self._is_fine and t % 1 > WHOLE_S and self._newest_t > -math.inf:
            self._is_fine = self.is_usable = True
        if t < self._settled_t - self._disorder_s - STEP_S:  # older than any backlog could be: it has stepped back
            self.offset_s, self._newest_t = offset_s, t
            self._start_span(received_s)
        elif t > self._newest_t:
            if t - self._newest_t < LONGEST_SPAN_S:
                self.spacing_s += SPACING_SHARE * (t - self._newest_t - self.spacing_s)
            self._newest_t = t
        self._span_most_s = max(self._span_most_s, offset_s)
        self._disorder_s = max(self._disorder_s, min(self._span_most_s - offset_s, MOST_DISORDER_S))

    def _end_span(self, now_s: float) -> None:
        """Where delays vary, the least of a few says little, and must not be taken for a step or for drift."""
        rise_s = self._span_least_s - self.offset_s
        self._steps = self._steps + 1 if rise_s > STEP_S + self._disorder_s else 0
        self.offset_s += rise_s if self._steps else rise_s * DRIFT_SHARE * CALM_S / (CALM_S + self._disorder_s)
        self.is_usable = self._is_fine and self._steps < 2  # else it stands still, or runs slow
        self._disorder_s *= DISORDER_KEPT
        self._start_span(now_s)

    def _start_span(self, now_s: float) -> None:
        self._span_start_s, self._settled_t = now_s, self._newest_t
        self._span_messages = 0
        self._span_least_s, self._span_most_s = math.inf, -math.inf
