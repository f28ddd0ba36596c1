"""Checks of the [[device]] tables, and of what rests on them. They raise ValueError, as msgspec expects."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations

from fpstream.model.site import DeviceTable, ProximityRule

MAX_PATTERNS = 200  # each new device is tried against all of them


def check_devices(devices: Sequence[DeviceTable], rules: Sequence[ProximityRule], *, listed_only: bool) -> None:
    if sum(device.is_pattern for device in devices) > MAX_PATTERNS:
        raise ValueError(f"more than {MAX_PATTERNS} [[device]] tables have a pattern. Use fewer and wider ones")
    for first, later in combinations((device.id for device in devices if device.is_pattern), 2):
        if "?" not in first and "[" not in first + later and fnmatchcase(later, first):
            raise ValueError(f'device "{later}" never applies, since "{first}" comes first. Put it before that one')
    if listed_only and not devices:
        raise ValueError("listed_only is set, so no device would pass. Add a [[device]] table for each, or a pattern")
    kinds = {device.kind for device in devices if device.kind}
    for rule in rules:
        if unknown := [kind for kind in rule.kinds if kind not in kinds]:
            fix = f"Use one of {', '.join(map(repr, sorted(kinds)[:8]))}" if kinds else "Give some devices that kind"
            raise ValueError(f'proximity "{rule.id}": no [[device]] table has the kind {unknown[0]!r}. {fix}')
