"""Errors whose text is meant for the user: each names the place, the cause and the fix."""


class FpstreamError(Exception):
    """A fault that the user can mend. Commands print it without a traceback."""


class ConfigError(FpstreamError):
    """The config file is missing or wrong."""


class TableError(FpstreamError):
    """A survey, readings or AP table is missing or wrong."""


class StoreError(FpstreamError):
    """The state folder cannot be opened, read or written."""


class MapError(FpstreamError):
    """No valid radio map can be built or read."""


class BadMessageError(FpstreamError):
    """A publisher's fault. `kind` comes from a fixed set, so it can label a metric."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class UnknownApError(BadMessageError):
    """A reading on the topic of an AP that the config lacks."""

    def __init__(self, ap: str) -> None:
        super().__init__("topic", f"{ap} is not an AP of the config")
        self.ap = ap


class InputWarning(UserWarning):
    """Part of the input was passed over, perhaps by mistake. Commands print it as one line."""
