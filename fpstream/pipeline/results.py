"""What a step hands to the outputs."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from fpstream.model.fixes import Event, Fix
from fpstream.pipeline.devices import Device


class Results(Struct, gc=False):
    """What one step gave, in the order that it happened."""

    gone: list[Device]  # with or without a `lost` event
    earlier_events: list[Event]  # of losses and reloads
    unthinned: Sequence[Fix] = ()
    fixes: Sequence[Fix] = ()  # those to publish
    events: Sequence[Event] = ()  # that the fixes caused
    is_fixed: Sequence[bool] = ()  # for each transmission
    changed: list[Device] = []  # those that have had their first fix, been confirmed, or had an event


Consumer = Callable[[Results, float], None]  # with the time
