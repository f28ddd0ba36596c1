"""Chooses the fixes that history keeps, and follows each device's stays."""

from collections.abc import Iterable

from msgspec import Struct

from fpstream.model.fixes import Fix
from fpstream.model.past import BEAT_S, LONGEST_SILENCE_S, SITE, Entries, Kept, Span
from fpstream.pipeline.fixes import is_news
from fpstream.pipeline.settings import Thinning

SPAN_S = 5.0  # stays are brought up to date this often
WAIT_S = 3.0
SET_BACK_S = 30.0  # a fix that is older than its device's last by more shows that the clock was set back


class _Trail(Struct, gc=False):
    latest: Fix
    kept: Fix
    spanned: Fix  # its stays have been entered up to this one


class Chronicle:
    def __init__(self, thinning: Thinning) -> None:
        self.thinning = thinning
        self._fixes: dict[tuple[str, float], Kept] = {}
        self._spans: list[Span] = []
        self._trails: dict[str, _Trail] = {}

    def __len__(self) -> int:
        """Of the entries that wait to be taken."""
        return len(self._fixes) + len(self._spans)

    def take(self) -> Entries:
        entries = Entries(list(self._fixes.values()), self._spans)
        self._fixes, self._spans = {}, []
        return entries

    def note(self, fixes: Iterable[Fix]) -> None:
        for fix in fixes:
            trail = self._trails.get(fix.device)
            if not trail or not -SET_BACK_S <= fix.t - trail.latest.t <= LONGEST_SILENCE_S:
                self._begin(fix)
            elif fix.t > trail.latest.t:
                self._follow(trail, fix)

    def end(self, devices: Iterable[str]) -> None:
        """A device's last fix is always kept, and its stays end with it."""
        for device in devices:
            if trail := self._trails.pop(device, None):
                if trail.latest is not trail.kept:
                    self._keep(trail)
                self._span(trail)

    def end_all(self) -> None:
        self.end(list(self._trails))

    def _begin(self, fix: Fix) -> None:
        self.end([fix.device])
        trail = self._trails[fix.device] = _Trail(fix, fix, fix)
        self._keep(trail)
        self._span(trail)

    def _follow(self, trail: _Trail, fix: Fix) -> None:
        has_crossed = fix.zones != trail.kept.zones or fix.floor != trail.kept.floor
        has_moved = has_crossed or is_news(fix, trail.kept, self.thinning)
        if has_moved and trail.latest.t - trail.kept.t > self.thinning.min_interval_s + WAIT_S:
            self._keep(trail)  # so that its track shows when it set off
        trail.latest = fix
        if has_moved or fix.t - trail.kept.t >= BEAT_S:
            self._keep(trail)
        if has_crossed or fix.t - trail.spanned.t >= SPAN_S:
            self._span(trail)

    def _keep(self, trail: _Trail) -> None:
        self._lengthen(trail)
        trail.kept = fix = trail.latest
        self._fixes[fix.device, fix.t] = Kept(fix, 0.0, is_new=True)

    def _lengthen(self, trail: _Trail) -> None:
        if trail.latest is not trail.kept:
            waiting = self._fixes.get(key := (trail.kept.device, trail.kept.t))
            self._fixes[key] = Kept(trail.kept, trail.latest.t - trail.kept.t, bool(waiting and waiting.is_new))

    def _span(self, trail: _Trail) -> None:
        self._lengthen(trail)
        earlier, trail.spanned = trail.spanned, trail.latest
        for zone in (SITE, *earlier.zones):
            self._spans.append(Span(earlier.device, zone, earlier.t, trail.latest.t))
