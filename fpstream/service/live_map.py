"""Swaps a map into the pipeline, with the slow part on another thread."""

import asyncio

from fpstream.mapping.assemble import can_map
from fpstream.mapping.build import build_map
from fpstream.model.observations import Survey
from fpstream.pipeline.step import Pipeline, Prepared
from fpstream.radiomap.file import decode_map
from fpstream.radiomap.map import RadioMap
from fpstream.service.logs import log
from fpstream.service.warmup import warm_up_estimator
from fpstream.storage.samples import RENAME


async def serve(pipeline: Pipeline, version: int, data: bytes | None) -> None:
    """With no data, fixes come from the APs' poses where there are any."""

    def prepare() -> Prepared | None:
        if data:
            return _warmed(pipeline, decode_map(data))
        has_poses = can_map(pipeline.site, Survey.empty())
        return pipeline.prepare(build_map(pipeline.site, Survey.empty())) if has_poses else None

    prepared = await asyncio.to_thread(prepare)
    pipeline.use(prepared, version)
    if prepared and data:
        header, quality = prepared.map.header, prepared.map.header.quality
        log.info(
            "map live", version=version, samples=header.samples, traffic=header.traffic, held_out_error_m=quality.mean_m
        )
        if quality.orphaned_aps:
            log.warning("the survey has APs that the config lacks", aps=quality.orphaned_aps, fix=RENAME)
        if quality.suspect_sessions or quality.left_out:
            log.warning(
                "survey looks wrong in part", sessions=quality.suspect_sessions, samples_left_out=quality.left_out
            )


async def rematch(pipeline: Pipeline) -> None:
    """The same map, with the method that the settings now name."""
    while radio_map := pipeline.map:
        prepared = await asyncio.to_thread(_warmed, pipeline, radio_map)
        if pipeline.map is radio_map:  # else a newer one has gone live meanwhile
            pipeline.use(prepared, pipeline.version)
            return


def _warmed(pipeline: Pipeline, radio_map: RadioMap) -> Prepared:
    prepared = pipeline.prepare(radio_map)
    warm_up_estimator(prepared.estimator)
    return prepared
