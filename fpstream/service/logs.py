"""Logging: readable on a terminal, JSON anywhere else, and never a flood."""

import contextlib
import logging
import sys
import time
from collections import Counter

import structlog

from fpstream.model.errors import BadMessageError, UnknownApError

MAX_UNKNOWN = 10  # APs that are named; each becomes a label of a metric
QUIET_S = 30.0

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class _Stderr(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        """A log on a full disk loses the line, and not the daemon."""
        with contextlib.suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = msg


def configure(level: str = "info") -> None:
    stamp = structlog.processors.TimeStamper(fmt="iso")
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)  # no locals, so no secrets
    last = (
        [plain] if sys.stderr.isatty() else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        [structlog.processors.add_log_level, stamp, *last],
        structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: _Stderr(sys.stderr),
    )
    for library in ("mqtt", "aiohttp"):  # what matters of theirs is logged where it is caught
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns whenever nats-py closes a TLS connection


class Sparing:
    """Logs each key at most once in QUIET_S, and then says how many it held back."""

    def __init__(self) -> None:
        self._next_s: dict[object, float] = {}
        self._held = Counter[object]()

    def warn(self, key: object, event: str, **fields: object) -> None:
        if (now_s := time.monotonic()) < self._next_s.get(key, 0):
            self._held[key] += 1
            return
        self._next_s[key] = now_s + QUIET_S
        log.warning(event, **fields, **({"not_logged": held} if (held := self._held.pop(key, 0)) else {}))


class BadMessages:
    """Counts what is dropped by its kind, of which there are only a few."""

    def __init__(self, ap_ids: list[str]) -> None:
        self.counts = Counter[str]()
        self._ap_ids, self._log = ap_ids, Sparing()
        self._unknown_s: dict[str, float] = {}

    def unknown_aps(self) -> list[str]:
        """That have published lately."""
        self._unknown_s = {ap: at_s for ap, at_s in self._unknown_s.items() if time.monotonic() < at_s + QUIET_S}
        return list(self._unknown_s)

    def __call__(self, ap: int | None, error: BadMessageError) -> None:
        self.counts[error.kind] += 1
        if isinstance(error, UnknownApError) and (error.ap in self._unknown_s or len(self._unknown_s) < MAX_UNKNOWN):
            self._unknown_s[error.ap] = time.monotonic()
        source = {} if ap is None else {"ap": self._ap_ids[ap]}
        self._log.warn(error.kind, "bad message dropped", kind=error.kind, cause=str(error), **source)
