"""The rebuild worker: one process for each rebuild, so that a crash or a leak ends with it.

It reads a Job as one line of JSON, stores the new map, or else prints the cause and exits with an error.
"""

import contextlib
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from fpstream.mapping.assemble import can_map
from fpstream.mapping.build import build_map
from fpstream.model.errors import FpstreamError, MapError, StoreError
from fpstream.model.observations import Traffic
from fpstream.model.site import Site
from fpstream.radiomap.file import decode_map, encode_map
from fpstream.service import children
from fpstream.storage import maps, samples, traffic
from fpstream.storage.database import Database
from fpstream.tables.csvfile import some

REJECTED = 3  # the exit code when trying again with the same survey would not help


class Job(msgspec.Struct):
    site: Site
    folder: str
    keep: int
    learns: bool = True  # from the stored traffic
    is_for_traffic: bool = False  # nothing else has changed


def rebuild(job: Job) -> int | None:
    """Returns the new version. There is none if the traffic taught nothing, or a map was rolled back meanwhile."""
    site, key, previous = job.site, maps.site_key(job.site), None
    with Database(Path(job.folder), create=False, verify=False) as database:
        survey, ap_ids, counts = samples.load(database, site.ap_ids)
        orphaned = tuple(ap_ids[len(site.aps) :])
        is_in_config = survey.scans.ap < len(site.aps)
        survey = replace(survey, scans=survey.scans.keep(is_in_config))
        with database.transaction(write=False) as sql:
            kept = maps.versions(sql)
        # A map may get worse when samples are removed or the site changes: the operator asked for that.
        if kept and (kept[0].removals, kept[0].site) == (counts.removals, key):
            with contextlib.suppress(MapError):
                previous = decode_map(maps.read(database.folder, kept[0].version))
        entry, data = maps.Version(0, time.time(), 0, counts.revision, counts.removals, key), b""
        if can_map(site, survey):
            radio_map = build_map(site, survey, previous, _traffic(database.folder, site) if job.learns else None)
            if job.is_for_traffic and not radio_map.header.traffic:
                return None
            radio_map = radio_map.with_header(
                quality=msgspec.structs.replace(radio_map.header.quality, orphaned_aps=orphaned)
            )
            header = radio_map.header
            note = f"with {header.traffic} scans of traffic" if header.traffic else ""
            entry = entry._replace(samples=header.samples, error_m=header.quality.mean_m, note=note)
            decode_map(data := encode_map(radio_map))  # one that cannot be read must not displace the kept ones
        elif orphaned:
            raise MapError(f"the survey is of {some(orphaned)}, which the config lacks. {samples.RENAME}")
        with contextlib.suppress(maps.OvertakenError):
            return maps.add(database, entry, data, job.keep, after=kept[0].version if kept else 0)
    return None


def _traffic(folder: Path, site: Site) -> Traffic | None:
    with contextlib.suppress(StoreError):  # the daemon has said so
        if stored := traffic.load(folder, site):
            return stored.traffic
    return None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(5)
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    children.end_with_parent()
    try:
        rebuild(job)
    except FpstreamError as error:
        print(error, file=sys.stderr)
        sys.exit(REJECTED if isinstance(error, MapError) else 1)


if __name__ == "__main__":
    main()
