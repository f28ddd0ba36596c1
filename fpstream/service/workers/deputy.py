"""Tells survey senders to retry while worker 0, which would answer them, is down."""

import contextlib
import time
from collections import OrderedDict

import msgspec

from fpstream.model.errors import BadMessageError
from fpstream.model.limits import MAX_MARK_S
from fpstream.service.mqtt.link import Link
from fpstream.wire.survey import Ack, id_in, parse_ack

MAX_UNANSWERED = 10_000
FORGET_S = 2 * MAX_MARK_S  # by then its answer was only missed
DOWN = "worker 0, which keeps the survey, is down"


class Deputy:
    """It knows which samples and marks are unanswered, so those that worker 0 took with it get an answer too."""

    def __init__(self, prefix: str, link: Link) -> None:
        self._topic, self._link = f"{prefix}/survey/ack", link
        self._unanswered: OrderedDict[str, float] = OrderedDict()  # with when each came
        self.routes = {"survey/sample": self._receive, "survey/mark": self._receive, "survey/ack": self._receive_ack}

    def answer(self) -> None:
        while self._unanswered and self._link.connected:
            name, at_s = self._unanswered.popitem(last=False)
            if time.monotonic() - at_s < FORGET_S:
                self._link.publish(self._topic, msgspec.json.encode(Ack(name, False, DOWN, retry=True)), 1)

    def _receive(self, _topic: str, payload: bytes) -> None:
        if name := id_in(payload):
            self._unanswered[name] = time.monotonic()
        if len(self._unanswered) > MAX_UNANSWERED:
            self._unanswered.popitem(last=False)

    def _receive_ack(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            self._unanswered.pop(parse_ack(payload).id or "", None)
