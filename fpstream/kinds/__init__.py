"""The kinds of measurement, each in a home of its own. The rest of the code loops over KINDS.

SciPy's parts load on first use here, so that commands which only read messages start quickly.
"""

from fpstream.kinds.angle import AOA, ELEVATION
from fpstream.kinds.beams import BEAMS
from fpstream.kinds.delays import DELAYS
from fpstream.kinds.kind import Kind
from fpstream.kinds.range import RANGE
from fpstream.kinds.rssi import RSSI

__all__ = ["AOA", "BEAMS", "DELAYS", "ELEVATION", "KINDS", "LEADING_KINDS", "RANGE", "RSSI", "SENT_KINDS", "Kind"]

# In the order of their `number`; add a new one at the end.
KINDS: tuple[Kind, ...] = (RSSI, AOA, ELEVATION, RANGE, BEAMS, DELAYS)
SENT_KINDS = tuple(kind for kind in KINDS if kind.is_sent)
LEADING_KINDS = tuple(kind for kind in KINDS if kind.lead is kind)  # any one of these makes a reading
