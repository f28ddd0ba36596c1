"""Times as people type and read them."""

import re
from datetime import UTC, datetime, time, timedelta

from fpstream.model.errors import FpstreamError

LATEST_S = 1e11  # the year 5138; in milliseconds, 1973
DAY_S = 86_400.0
_FORMS = "Write 2027-03-01T14:00, perhaps with Z or +01:00; or 14:00; or Unix seconds"


def parse_time(text: str, now: float) -> float:
    """As Unix seconds. With no offset it is local time, and a time of day alone is the last such."""
    text = re.sub(r"(T[\d:.]+) (\d\d:?\d\d)\Z", r"\1+\2", text.strip())  # in a URL, a plus sign becomes a space
    if re.fullmatch(r"\d{9,20}(\.\d*)?", text):
        if float(text) > LATEST_S:
            raise FpstreamError(f"the time {text} looks like milliseconds. Give seconds.")
        return float(text)
    try:
        moment = _last(text, now) if re.match(r"\d\d?:", text) else datetime.fromisoformat(text)
        earlier, later = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OverflowError):
        raise FpstreamError(f"{text[:40]!r} is not a time. {_FORMS}.") from None
    if earlier != later:
        raise FpstreamError(f"the clocks change at {text}. Add the offset, such as +01:00.")
    return min(max(earlier, 0.0), LATEST_S)


def _last(text: str, now: float) -> datetime:
    of_day = time.fromisoformat(re.sub(r"\A(\d:)", r"0\1", text))
    today = datetime.combine(datetime.fromtimestamp(now, of_day.tzinfo).date(), of_day)
    return today if today.timestamp() <= now else today - timedelta(days=1)


def parse_period(start: str | None, end: str | None, now: float) -> tuple[float, float]:
    """By default it ends now, and lasts a day. A bare date as its end counts whole.

    "08:00 to 17:00" starts at the last 08:00, and ends at the 17:00 after that.
    """
    first = None if start is None else parse_time(start, now)
    last = now if end is None else parse_time(end, now if first is None else first + DAY_S - 1)
    if end and re.fullmatch(r"\d{4}-\d\d-\d\d", end.strip()):
        last = (datetime.fromtimestamp(last) + timedelta(days=1)).timestamp()
    if first is None:
        return last - DAY_S, last
    if first > last:
        raise FpstreamError(f"the period starts at {local(first)}, after its end at {local(last)}. Swap the two.")
    return first, last


def local(t: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(t, UTC).astimezone().isoformat(timespec=precision)
