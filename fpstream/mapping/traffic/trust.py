"""How far to believe a map that has no survey to be checked against."""

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.posterior import Posterior
from fpstream.kinds import AOA
from fpstream.mapping.directions import corrected
from fpstream.mapping.knowledge import Knowledge, gains_of
from fpstream.mapping.traffic.rounds import AS_MODELLED, hints_for
from fpstream.mapping.validation import LEAST_MISFIT
from fpstream.model.observations import Traffic
from fpstream.model.site import Site
from fpstream.radiomap.header import Trust
from fpstream.radiomap.map import RadioMap

SCANS = 600
MOVED_M = 1.5  # an AP that is further off has no say in the frame
OWN_ANGLES_COV_SCALE = 2.0  # APs that give their own angles have smooth biases, which bend the whole map unseen
LOST_QUANTILE, MOST_LOST_MISFIT = 0.99, 5.0  # nearly all traffic is on the map, but passers-by must not set the limit
FRAME_TERMS = 4  # a shift, a turn and a scale, which no traffic can show


def trust_of(site: Site, radio_map: RadioMap, knowledge: Knowledge, traffic: Traffic) -> Trust:
    """The spreads were learned by predicting each AP's reading from the others', so the posterior is about right."""
    sample = traffic.take(np.random.default_rng(0).permutation(len(traffic.scans))[:SCANS])
    some = corrected(site, sample.scans, gains_of(knowledge))
    rows = (
        Posterior(radio_map.with_header(trust=replace(AS_MODELLED, echo_weight=0.0)))
        .estimate(some, hints_for(sample))
        .rows
    )
    if not len(misfits := rows["misfit"][rows["found"]]):
        return Trust()
    has_own_angles = (some.is_of(AOA.number) & (some.observations["signal_size"] == 0)).any()
    return replace(
        AS_MODELLED,
        cov_scale=OWN_ANGLES_COV_SCALE if has_own_angles else AS_MODELLED.cov_scale,
        typical_misfit=max(float(np.median(misfits)), LEAST_MISFIT),
        lost_misfit=float(np.clip(np.quantile(misfits, LOST_QUANTILE), Trust().lost_misfit, MOST_LOST_MISFIT)),
        frame_m=_frame_m(site, knowledge),
    )


def _frame_m(site: Site, knowledge: Knowledge) -> float:
    """How far the fit moved the APs shows how well they were taped. The frame is the mean of those errors."""
    moves_m = [
        np.subtract(known.bearing.pose.numbers[:2], position[:2])
        for ap, known in knowledge.items()
        if known.bearing and known.prior and not known.is_elsewhere and (position := site.aps[ap].position)
    ]
    moves_m = [move_m for move_m in moves_m if np.hypot(*move_m) < MOVED_M]
    if (freedom := 2 * len(moves_m) - FRAME_TERMS) <= 0:
        return 0.0
    return float(np.sqrt(np.square(moves_m).sum() / freedom * FRAME_TERMS / (2 * len(moves_m))))
