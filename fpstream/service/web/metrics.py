"""Prometheus metrics, read from the daemon's own counters at each scrape. Labels are fixed or configured."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fpstream.pipeline.findings import ADVICE
from fpstream.service.daemon import Daemon

BAD_KINDS = ("encoding", "field", "limit", "map", "shape", "snapshots", "survey", "topic")
LATENCY_BUCKETS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)


def registry_of(daemon: Daemon) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Counters(daemon))
    ProcessCollector("fpstream", registry=registry)
    about = "From a group's first reading to its fix, for the oldest fix of each turn."
    latency = Histogram("fpstream_fix_age_seconds", about, buckets=LATENCY_BUCKETS_S, registry=registry)
    daemon.positioning.on_latency = latency.observe
    return registry


class _Counters(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        daemon, pipeline, status = self._daemon, self._daemon.pipeline, self._daemon.status()
        stale = pipeline.intake.stale + pipeline.intake.grouper.superseded
        for name, about, value in (
            ("readings", "Readings taken in.", pipeline.intake.readings),
            ("shed_readings", "Readings dropped under overload.", daemon.positioning.shed),
            ("backlogs_dropped", "Reconnections made to drop the broker's backlog.", daemon.readings.backlogs),
            ("late_readings", "Readings that came after their group had closed.", pipeline.intake.grouper.late),
            ("stale_readings", "Readings dropped as too old, or of unknown age.", stale),
            ("repeated_readings", "Identical readings from a stuck AP.", pipeline.intake.grouper.repeated),
            ("unlisted_readings", "Readings of devices that `listed_only` keeps out.", pipeline.intake.unlisted),
            ("history_fixes", "Fixes stored in history.", daemon.outputs.history.stored),
            ("history_dropped_fixes", "Fixes that history had no room to hold.", daemon.outputs.history.dropped),
            ("unfixed_groups", "Groups of readings that gave no fix.", pipeline.unfixed),
            ("pipeline_failures", "Internal errors.", daemon.positioning.failures),
            ("fixes", "Fixes sent out.", daemon.outputs.publisher.fixes),
            ("events", "Events sent out.", daemon.outputs.post.delivered),
            ("evicted_devices", "Devices dropped at the device limit.", pipeline.devices.evicted),
            ("connections", "Connections made to the broker.", daemon.control.connections),
        ):
            yield CounterMetricFamily(f"fpstream_{name}", about, value)
        for name, meaning, gauge in (
            ("connected", "1 while connected to the broker.", daemon.connected),
            ("devices", "Devices known now.", len(pipeline.devices)),
            (
                "partitions",
                "Partitions that this worker serves.",
                len(status.partitions or ()) if daemon.team else None,
            ),
            ("waiting_messages", "Messages waiting to be processed.", len(daemon.positioning.inbox)),
            ("survey_samples", "Stored survey samples.", status.samples),
            ("map_version", "The live map's version.", status.map),
            ("map_samples", "Samples that the live map was built from.", status.map_samples),
            ("map_held_out_error_meters", "The live map's mean error at held-out places.", status.held_out_error_m),
            ("rebuild_seconds", "How long the last rebuild took.", daemon.keeper.rebuild_s if daemon.keeper else None),
        ):
            if gauge is not None:
                yield GaugeMetricFamily(f"fpstream_{name}", meaning, gauge)
        yield _by(
            "bad_messages", "Messages or batch entries dropped.", "kind", {k: daemon.bad.counts[k] for k in BAD_KINDS}
        )
        if daemon.keeper and daemon.desk:
            yield _by("rebuilds", "Map rebuilds.", "outcome", daemon.keeper.rebuilds)
            acks = {outcome: daemon.desk.acks[outcome] for outcome in ("ok", "retry", "refused")}
            yield _by("survey_acks", "Survey acknowledgements.", "outcome", acks)
        yield self._zone_devices()
        live = GaugeMetricFamily("fpstream_ap_live", "1 if the AP has published lately.", labels=["ap"])
        for n, ap in enumerate(pipeline.site.aps):
            live.add_metric([ap.id], pipeline.intake.liveness.mask >> n & 1)
        about = f"1 for each problem that an AP has: {', '.join(ADVICE)}."
        problem = GaugeMetricFamily("fpstream_ap_problem", about, labels=["ap", "problem"])
        amount = GaugeMetricFamily(
            "fpstream_ap_problem_amount", "Its size, in degrees, dB or seconds.", labels=["ap", "problem"]
        )
        for labels, size in {(found.ap, found.problem): found.amount for found in status.ap_problems[::-1]}.items():
            problem.add_metric(labels, 1)
            if size is not None:
                amount.add_metric(labels, size)
        yield from (live, problem, amount)

    def _zone_devices(self) -> Metric:
        counts = Counter(zone for device in self._daemon.pipeline.devices for zone in device.stays)
        family = GaugeMetricFamily("fpstream_zone_devices", "Devices in each zone now.", labels=["zone"])
        for zone in self._daemon.config.zones:
            family.add_metric([zone.id], counts[zone.id])
        return family


def _by(name: str, about: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"fpstream_{name}", about, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
