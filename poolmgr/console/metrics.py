"""A domain's status, in Prometheus's text format.

Every label's value comes from a .ubb file, a machine's name or a fixed list, never from a request or a pid.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from poolmgr.core.values import STATES
from poolmgr.histogram import Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STAGES = "booting", "running", "stopping"
# The supervisor's histograms have all these bounds, so the counts are exact.
_BOUNDS = (*(float(f"{step}e{decade}") for decade in range(-4, 2) for step in (1, 2.5, 5)), 100.0, math.inf)

# Each row has the name after poolmgr_queue_, the key in a queue's status, and the help text.
_GAUGES = (
    ("depth", "depth", "Requests waiting and not yet started."),
    ("depth_limit", "max_queue", "MAXQUEUE: the depth above which requests are refused."),
    ("load", "load", "The sum of the waiting requests' LOAD."),
    ("size_bytes", "bytes", "The size of the waiting requests."),
    ("oldest_wait_seconds", "oldest_wait", "How long the oldest waiting request has waited."),
    ("target_wait_seconds", "target_wait", "TARGETWAIT: the wait that the pool is sized for."),
    ("servers", "servers", "Servers that have a process."),
    ("busy_servers", "busy", "Servers that are running a request."),
    ("slots", "slots", "Requests or micro-batches that the servers can run at once."),
    ("used_slots", "slots_used", "Slots that are running a request or a micro-batch."),
    ("min_servers", "min", "MIN: the fewest servers."),
    ("max_servers", "max", "MAX: the most servers."),
    ("low_water", "low", "The low water mark of -p, as a depth or a load."),
    ("high_water", "high", "The high water mark of -p, as a depth or a load."),
    ("server_startup_seconds", "start_time", "How long servers have lately taken to start."),
)
_COUNTERS = (
    ("requests_done", "done", "Requests that a server answered or forwarded, failures included."),
    ("requests_refused", "refused", "Requests refused because the queue was full."),
    ("requests_expired", "expired", "Requests whose deadline passed before they started."),
    ("spawns", "spawns", "Servers added by the policy."),
    ("decays", "decays", "Servers retired by the policy."),
    ("crashes", "crashes", "Servers that died, or were killed as hung."),
    ("server_seconds", "server_seconds", "The time that servers have lived, added up."),
)
_HISTOGRAMS = (
    ("wait_seconds", "wait", "How long finished requests waited for a server."),
    ("service_seconds", "service_time", "How long finished requests ran."),
)


def exposition(status: dict[str, Any] | None) -> bytes:
    """Render the metrics. `status` is what `poolmgr status --json` prints, or None if the domain is down."""
    return generate_latest(_Scrape(status))


@dataclass(eq=False)
class _Scrape(Collector):
    status: dict[str, Any] | None

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("poolmgr_up", "Whether the domain answers.", int(self.status is not None))
        if self.status is not None:
            yield from _domain(self.status)
            yield from _queues(self.status["queues"])
            yield from _histograms(self.status["queues"])
            yield _servers(self.status)
            yield from _machines(self.status.get("machines", []))


def _domain(status: dict[str, Any]) -> Iterator[Metric]:
    about = {key: status[key] for key in ("domain", "version", "transport")}
    yield InfoMetricFamily("poolmgr_domain", "The domain, and the poolmgr that it runs.", about)
    stages = GaugeMetricFamily("poolmgr_domain_state", "1 for the current state.", labels=["state"])
    for name in _STAGES:
        stages.add_metric([name], int(name == status["state"]))
    yield stages
    uptime, held, dropped = status["uptime"], status["replies"]["held_bytes"], status["replies"]["dropped"]
    yield GaugeMetricFamily("poolmgr_supervisor_uptime_seconds", "How long the supervisor has run.", uptime)
    yield GaugeMetricFamily("poolmgr_replies_held_bytes", "Replies held for slow clients.", held)
    yield CounterMetricFamily("poolmgr_replies_dropped", "Replies dropped at MAXREPLYBYTES.", dropped)


def _queues(queues: list[dict[str, Any]]) -> Iterator[Metric]:
    queues = [(queue["spawn"] or {"low": None, "high": None}) | queue for queue in queues]
    for kind, rows in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
        for name, field, text in rows:
            family = kind(f"poolmgr_queue_{name}", text, labels=["queue"])
            for queue in queues:
                if queue.get(field) is not None:
                    family.add_metric([queue["name"]], queue[field])
            yield family


def _histograms(queues: list[dict[str, Any]]) -> Iterator[Metric]:
    for name, field, text in _HISTOGRAMS:
        family = HistogramMetricFamily(f"poolmgr_queue_{name}", text, labels=["queue"])
        for queue in queues:
            histogram = Histogram.from_json(queue[field])
            buckets = [
                (floatToGoString(limit), histogram.count_up_to(limit))  # type: ignore[no-untyped-call]
                for limit in _BOUNDS
            ]
            family.add_metric([queue["name"]], buckets, queue[field]["sum"])
        yield family


def _servers(status: dict[str, Any]) -> Metric:
    counts = Counter((server["name"], server["state"]) for server in status["servers"])
    names = {name for name, _ in counts} | {command["name"] for command in status["commands"]}
    names.update(name for queue in status["queues"] for name in queue["entries"])
    family = GaugeMetricFamily(
        "poolmgr_servers", "Servers of an entry, by state.", labels=["server", "state"]
    )
    for name in sorted(names):
        for state in STATES:
            family.add_metric([name, state], counts[name, state])
    return family


def _machines(machines: list[dict[str, Any]]) -> Iterator[Metric]:
    up = GaugeMetricFamily("poolmgr_machine_up", "Whether this machine hears that one.", labels=["machine"])
    for machine in machines:
        up.add_metric([machine["name"]], int(machine["state"] == "up"))
    yield up
    for name, field, text in _GAUGES:
        if field in ("depth", "servers", "busy"):
            family = GaugeMetricFamily(f"poolmgr_machine_queue_{name}", text, labels=["machine", "queue"])
            for machine in machines:
                for queue in machine["queues"]:
                    family.add_metric([machine["name"], queue["name"]], queue[field])
            yield family
