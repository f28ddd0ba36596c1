"""Finds, from moving devices, an AP that measures at another moment than its messages say.

With no `seq`, a constant lag looks like an offset of the AP's clock. But an observation made δ later than was assumed
is off by δ · r, where r is the rate at which the device's motion changes it. So each AP's residuals are scored under a
range of δ, and one is taken once it is far likelier than none.
"""

import math

import numpy as np

from fpstream.estimators.protocol import Residual
from fpstream.model.compiling import compiled
from fpstream.model.numeric import Index, Real, Record, Records
from fpstream.model.observations import Scans
from fpstream.pipeline.timing.pace import Paces

_STEPS_S = np.geomspace(0.05, 0.8, 9)  # a longer lag is found in several steps: a wide range would explain any echo
SKEWS_S = np.concatenate([-_STEPS_S[::-1], [0.0], _STEPS_S])
TAIL = 3.0  # Student's degrees of freedom
MOST_GAIN = 2.0  # so that it takes many observations to prove anything
SCANS_A_STEP = 8  # bounds the cost
MEMORY = 150.0  # fresh observations of one AP: with more, the map's own errors would prove a small skew
BIAS_MEMORY, MOST_BIAS = 30.0, 2.0  # a constant error, as from a wrong heading, is taken out first

# Log likelihood ratios: for a first lag, since every AP is tried every second; and for what there is reason to expect.
PROOF, LESSER_PROOF = 11.0, 3.0
STRIDE = 0.6  # of the likeliest skew: the rest is found next time, where too much would upset the others
TANGLED = 7.0  # over the APs other than the most suspect: several have lags of their own
CROSS_TALK_S, DOUBT_A_SKEW = 0.1, 3.0  # what one AP's lag feigns in the others; the doubt that any more gives
LEFT_OF_A_LAG_S = 0.025  # too little to be found
DOUBT_A_LAG = 2.2  # of the APs' mean lag, where several have one
LEAST_SEQ_LAG_S = 0.1  # a seeming lag that is looked into
MOST_DOUBT_S, DOUBT_KEPT = 0.6, 0.95  # of every scan's time while lags are being found; from one second to the next


class Trial(Record, gc=False):
    """Of one AP."""

    is_open: bool
    weight: float
    bias: float  # its mean residual, in standard deviations


@compiled
def _score(
    start: Index, observations: Records, residuals: Records, tracked: Records, trials: Records, scores: Real
) -> None:
    scans = 0
    for n in range(len(tracked)):
        news = tracked[n].news
        if news == 0 or scans == SCANS_A_STEP:
            continue
        scans += 1
        for k in range(start[n], start[n + 1]):
            residual: Residual = residuals[k]
            ap = observations[k].ap
            trial: Trial = trials[ap]
            if residual.rate == 0 or not trial.is_open:
                continue
            error = residual.deviations - trial.bias
            trial.bias += news / BIAS_MEMORY * min(max(error, -MOST_BIAS), MOST_BIAS)
            trial.weight += news
            for m in range(len(SKEWS_S)):
                gain = (TAIL + error**2) / (TAIL + (error - SKEWS_S[m] * residual.rate) ** 2)
                scores[ap, m] += news * (TAIL + 1) / 2 * math.log(min(max(gain, 1 / MOST_GAIN), MOST_GAIN))


class Skews:
    def __init__(self, paces: Paces) -> None:
        self._paces = paces
        self._trials = Trial.zeros(len(paces.of))
        self._scores = np.zeros((len(paces.of), len(SKEWS_S)))
        self.is_looking = True

    def observe(self, scans: Scans, residuals: Records, tracked: Records) -> None:
        if self.is_looking:
            _score(scans.start, scans.observations, residuals, tracked, self._trials, self._scores)

    def review(self) -> None:
        """Once a second."""
        paces, trials = self._paces, self._trials
        paces.doubt_s *= DOUBT_KEPT
        is_by_seq = np.array([pace.has_seq for pace in paces.of]) & paces.seq_is_moment
        delays_s = np.array([pace.delay_s for pace in paces.of])
        seems_late = (is_by_seq & (delays_s > LEAST_SEQ_LAG_S)).any()
        if (seems_late and self._refute_seq(np.flatnonzero(is_by_seq), delays_s)) or self._find_lag(~is_by_seq):
            self._scores[:] = trials["weight"][:] = 0
        kept = MEMORY / np.maximum(trials["weight"], MEMORY)
        self._scores *= kept[:, None]
        trials["weight"] *= kept
        trials["is_open"] = ~is_by_seq | seems_late
        self.is_looking = bool(trials["is_open"].any())

    def _refute_seq(self, aps: Index, delays_s: Real) -> bool:
        """APs that seem to lag by their `seq` may in truth measure later, each by as much as it seems to lag."""
        skews_s = delays_s[aps] - np.median(delays_s[aps])
        score = sum(np.interp(skew_s, SKEWS_S, self._scores[ap]) for ap, skew_s in zip(aps, skews_s, strict=True))
        if score > LESSER_PROOF:
            self._paces.give_up_seq()
        return not self._paces.seq_is_moment

    def _find_lag(self, is_tried: np.ndarray) -> bool:
        """One at a time, since an AP's lag shows in the others' residuals too."""
        lags_s = np.array([pace.hidden_lag_s for pace in self._paces.of])
        scores = is_tried * self._scores.max(axis=1)
        skews_s = SKEWS_S[self._scores.argmax(axis=1)]
        others = np.where(scores < scores.max(), scores, 0.0)
        is_tangled = others.sum() > TANGLED or np.count_nonzero(lags_s) > 1
        if others.sum() > TANGLED / 2:
            doubt_s = DOUBT_A_SKEW * (np.average(np.abs(skews_s), weights=others) - CROSS_TALK_S)
            self._paces.doubt_s = max(self._paces.doubt_s, min(float(doubt_s), MOST_DOUBT_S))
        if lags_s.any():
            self._paces.doubt_s = max(self._paces.doubt_s, LEFT_OF_A_LAG_S)
        if np.count_nonzero(lags_s) > 1:  # they may well share some more, which nothing shows
            self._paces.doubt_s = max(self._paces.doubt_s, min(DOUBT_A_LAG * float(lags_s.mean()), MOST_DOUBT_S))
        # That one AP is ahead of all the others is less likely than that it lags.
        first_proof = np.where(skews_s > 0, 2 * PROOF, PROOF)
        clearness = scores / np.where((lags_s > 0) | is_tangled, LESSER_PROOF, first_proof)
        if clearness[ap := clearness.argmax()] < 1:
            return False
        self._paces.add_hidden_lag(int(ap), -STRIDE * float(skews_s[ap]))
        return True
