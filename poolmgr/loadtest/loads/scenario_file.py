"""A scenario in YAML. docs/load-testing.md describes the keys."""

import json
import os
from collections.abc import Callable, Collection
from functools import partial

from poolmgr.config.tuning import parse_duration
from poolmgr.loadtest.generator import payloads
from poolmgr.loadtest.loads import inputs
from poolmgr.loadtest.loads.nodes import Fields, Node
from poolmgr.loadtest.loads.scenario import MOST_CALLERS, MOST_PHASES, LoadPhase, Scenario, Service
from poolmgr.loadtest.loads.service_times import parse_time
from poolmgr.wire import headers
from ubb.diagnostics import brief

_SOURCES = ("data", "json", "payloads", "function")
_SCENARIO = ("services", "phases", "repeat", "warmup", "timeout", "arrivals", "seed")
_SERVICE = ("weight", "time", "priority", "queue", *_SOURCES)
_PHASE = ("duration", "rate", "callers", "to", "think", "mix")


def read_scenario(path: str) -> Scenario:
    root = Node.read(path, "a scenario")
    fields = root.fields(_SCENARIO, needed=("services", "phases"))
    folder = os.path.dirname(path)
    services = tuple(_service(name, node, folder) for name, node in fields["services"].fields().items())
    if not services:
        raise fields["services"].fault("services is empty; name one, as in `WORK: {time: 200ms}`")
    weights = {service.name: service.weight for service in services}
    items = fields["phases"].items("a phase")
    phases = tuple(_phase(node, weights) for node in items)
    if not any(weights.values()) and not all(phase.mix for phase in phases):
        raise fields["services"].fault("every weight is 0; raise one")
    repeat = fields.value("repeat", partial(inputs.whole, least=1, most=MOST_PHASES // len(phases)), 1)
    try:
        return Scenario(
            name=os.path.basename(path),
            services=services,
            phases=phases * repeat,
            warmup=fields.value("warmup", parse_duration, 0.0),
            timeout=fields.value("timeout", inputs.span),
            even=fields.value("arrivals", _is_even, False),
            seed=fields.value("seed", inputs.whole, 1),
        )
    except ValueError as error:
        raise fields.get("warmup", fields["phases"]).fault(str(error)) from None


def json_data(text: str) -> payloads.Fixed:
    try:
        return payloads.Fixed(json.loads(text))
    except (ValueError, RecursionError):
        raise ValueError(f"{brief(text)} is not JSON") from None


def _service(name: str, node: Node, folder: str) -> Service:
    try:
        headers.service(name)
    except ValueError as error:
        raise node.fault(str(error)) from None
    fields = node.fields(_SERVICE)
    return Service(
        name=name,
        weight=fields.value("weight", inputs.number, 1.0),
        time=fields.value("time", parse_time),
        priority=fields.value("priority", partial(inputs.whole, least=1, most=100)),
        queue=fields.value("queue", str),
        payloads=_source(fields, folder),
    )


def _source(fields: Fields, folder: str) -> payloads.Source | None:
    readers: dict[str, Callable[[str], payloads.Source]] = {
        "data": payloads.Fixed,
        "json": json_data,
        "payloads": lambda text: payloads.Lines(os.path.join(folder, text)),
        "function": lambda text: payloads.Function(text, folder),
    }
    key = fields.one_of(*_SOURCES)
    return fields[key].value(readers[key]) if key else None


def _phase(node: Node, services: Collection[str]) -> LoadPhase:
    fields = node.fields(_PHASE, needed=("duration",))
    kind = fields.one_of("rate", "callers")
    if kind is None:
        raise node.fault("a phase needs `rate:` (requests a second) or `callers:`; for a pause, `rate: 0`")
    fields.one_of("rate", "think")
    level: Callable[[str], float] = (
        inputs.rate if kind == "rate" else partial(inputs.whole, most=MOST_CALLERS)
    )
    first = fields[kind].value(level)
    mix = {}
    if "mix" in fields:
        mix = {name: weight.value(inputs.number) for name, weight in fields["mix"].fields(services).items()}
        if not any(mix.values()):
            raise fields["mix"].fault("the mix has no weight above 0; raise one")
    return LoadPhase(
        duration=fields["duration"].value(inputs.span),
        first=first,
        last=fields.value("to", level, first),
        closed=kind == "callers",
        think=fields.value("think", parse_duration, 0.0),
        mix=mix,
    )


def _is_even(text: str) -> bool:
    if text.lower() not in ("even", "poisson"):
        raise ValueError(f"{brief(text)} is neither poisson nor even")
    return text.lower() == "even"
