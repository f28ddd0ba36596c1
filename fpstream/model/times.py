"""Times as people type and read them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from fpstream.model.errors import FpstreamError

LATEST_S = 1e11  # the year 5138; in milliseconds, 1973
DAY_S = 86_400.0
_FORMS = "Write 2027-03-01T14:00, perhaps with Z or +01:00; or 14:00; or Unix seconds"


def parse_time(text: str, now: float) -> float:
    """As Unix seconds. With no offset it is local time, and a time of day alone is the last such."""
    return _parse(text, now, way=-1)


def parse_period(start: str | None, end: str | None, now: float) -> tuple[float, float]:
    """By default it ends now, and lasts a day. A bare date as its end counts whole.

    "08:00 to 17:00" starts at the last 08:00, and ends at the 17:00 after that.
    """
    first = None if start is None else parse_time(start, now)
    if end is None:
        last = now
    elif day := _date_of(end):
        last = _start_of(day, later_days=1)
    else:
        last = parse_time(end, now) if first is None else _parse(end, first, way=1)
    if first is None:
        return last - DAY_S, last
    if first > last:
        raise FpstreamError(f"the period starts at {local(first)}, after its end at {local(last)}. Swap the two.")
    return first, last


def _parse(text: str, near: float, way: int) -> float:
    """A time of day is the first such from `near`, going forwards or backwards as the sign of `way` says."""
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)\Z", r"\1+\2", text.strip())  # in a URL, + becomes a space
    if re.fullmatch(r"\d{9,20}(\.\d*)?", text):
        if float(text) > LATEST_S:
            raise FpstreamError(f"the time {text} looks like milliseconds. Give seconds.")
        return float(text)
    if day := _date_of(text):
        return _start_of(day)
    try:
        moment = _of_day(text, near, way) if re.match(r"\d\d?:", text) else datetime.fromisoformat(text)
        earlier, later = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OverflowError):
        raise FpstreamError(f"{text[:40]!r} is not a time. {_FORMS}.") from None
    if earlier != later:
        raise FpstreamError(f"the clocks change at {text}. Add the offset, such as +01:00.")
    return min(max(earlier, 0.0), LATEST_S)


def _of_day(text: str, near: float, way: int) -> datetime:
    of_day = time.fromisoformat(re.sub(r"\A(\d:)", r"0\1", text))
    same_day = datetime.combine(datetime.fromtimestamp(near, of_day.tzinfo).date(), of_day)
    is_later = same_day.timestamp() > near
    return same_day if is_later == (way > 0) else same_day + timedelta(days=way)


def _date_of(text: str) -> date | None:
    """None unless it is a bare date."""
    with suppress(ValueError):
        if len(text := text.strip()) <= len("2027-03-01") and not re.fullmatch(r"\d{9,}", text):
            return min(max(date.fromisoformat(text), date(1971, 1, 1)), date(5000, 1, 1))
    return None


def _start_of(day: date, later_days: int = 0) -> float:
    return datetime.combine(day + timedelta(days=later_days), time()).timestamp()


def local(t: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(t, UTC).astimezone().isoformat(timespec=precision)
