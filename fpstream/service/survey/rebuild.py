"""The rebuild worker: one process for each rebuild, so that a crash or a leak ends with it.

It reads a Job as one line of JSON, stores the new map, or else prints the cause and exits with an error.
"""

import contextlib
import os
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from fpstream.mapping.assemble import can_map
from fpstream.mapping.build import Calibration, build
from fpstream.mapping.directions import configured_gains, with_angles
from fpstream.mapping.update import update
from fpstream.model.errors import FpstreamError, MapError, StoreError
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site
from fpstream.radiomap.file import decode_map, encode_map
from fpstream.radiomap.map import RadioMap
from fpstream.service import children
from fpstream.service.survey import memo
from fpstream.storage import maps, samples, traffic
from fpstream.storage.database import Database
from fpstream.storage.survey import load_survey
from fpstream.tables.csvfile import some

REJECTED = 3  # the exit code when trying again with the same survey would not help


class Job(msgspec.Struct):
    site: Site
    folder: str
    keep: int
    learns: bool = True  # from the stored traffic
    is_for_traffic: bool = False  # nothing else has changed
    has_traffic_news: bool = True
    memo_file: int | None = None  # a descriptor. All jobs that share it are for the same site


def rebuild(job: Job) -> int | None:
    """Returns the new version. There is none if the traffic taught nothing, or a map was rolled back meanwhile."""
    site, key = job.site, maps.site_key(job.site)
    with Database(Path(job.folder), create=False, verify=False) as database:
        earlier = memo.take(job.memo_file) if job.memo_file else None
        loaded = load_survey(database, site.ap_ids, digest=partial(_digest, site), known=earlier and earlier.loaded)
        calibration, calibrated_version = (earlier.calibration, earlier.version) if earlier else (None, 0)
        del earlier  # whose survey is as large again
        survey, counts, orphaned = loaded.survey, loaded.counts, tuple(loaded.ap_ids[len(site.aps) :])
        with database.transaction(write=False) as sql:
            newest = next(iter(maps.versions(sql)), None)
        previous = None
        # A map may get worse when samples are removed or the site changes: the operator asked for that.
        if newest and (newest.removals, newest.site) == (counts.removals, key):
            with contextlib.suppress(MapError):
                previous = decode_map(maps.read(database.folder, newest.version))
        entry, data = maps.Version(0, time.time(), 0, counts.revision, counts.removals, key), b""
        if can_map(site, survey):
            is_current = newest and newest.version == calibrated_version
            radio_map, calibration = _map_of(job, survey, previous, calibration if is_current else None)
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
        try:
            version = maps.add(database, entry, data, job.keep, after=newest.version if newest else 0)
        except maps.OvertakenError:
            return None
    if job.memo_file and calibration and data and not survey.snapshots:
        memo.leave(job.memo_file, memo.Memo(loaded, calibration, version))
    return version


def _digest(site: Site, part: Survey) -> Survey:
    """Without the APs that the config lacks. Subcarriers are needed whole, so the build sees to those."""
    part = replace(part, scans=part.scans.keep(part.scans.ap < len(site.aps)))
    return part if part.tone_spacings_hz else with_angles(site, part, configured_gains(site))


def _map_of(
    job: Job, survey: Survey, previous: RadioMap | None, calibration: Calibration | None
) -> tuple[RadioMap, Calibration]:
    if previous and calibration and not job.has_traffic_news:
        must_unlearn = previous.header.traffic and not job.learns
        if not must_unlearn and (updated := update(job.site, survey, previous, calibration)):
            return updated, calibration
    return build(job.site, survey, previous, _traffic(Path(job.folder), job.site) if job.learns else None)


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
