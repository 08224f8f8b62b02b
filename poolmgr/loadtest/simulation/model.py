"""Describes a domain for the simulator. No program is imported, so the file and the load must say which
entries offer each service.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from poolmgr.config.load import load
from poolmgr.config.settings import Entry, Kind, Settings
from poolmgr.errors import Error
from poolmgr.loadtest.loads.load import Load
from poolmgr.wire.headers import Batching
from ubb.diagnostics import brief, suggest

_START_TIME = 0.01


@dataclass(frozen=True)
class DomainModel:
    """A domain's settings. The keys of `offers` and `start_times` are those of the entries."""

    settings: Settings
    offers: Mapping[str, frozenset[str]]  # Only the services that the load calls are listed.
    start_times: Mapping[str, float]
    batches: Mapping[str, Batching]  # by service

    @property
    def loaded(self) -> dict[str, list[Entry]]:
        """The entries that the load reaches, by queue."""
        return _by_queue([entry for entry in self.settings.entries if self.offers[entry.key]])

    def with_entries(self, *changed: Entry) -> "DomainModel":
        new = {entry.key: entry for entry in changed}
        entries = tuple(new.get(entry.key, entry) for entry in self.settings.entries)
        return replace(self, settings=replace(self.settings, entries=entries))


def read_model(
    path: str, workload: Load, queue: str | None = None, start_time: float | Mapping[str, float] = _START_TIME
) -> DomainModel:
    """Read a .ubb file. `queue` offers any service that neither the file nor the load gives to an entry.

    `start_time` is one time for every server, or a time for each name of an entry or a queue.
    """
    settings, _ = load(path, programs=False).require("nothing was simulated")
    entries = settings.entries
    servers = [entry for entry in entries if entry.launch.kind is not Kind.COMMAND]
    if not servers:
        raise Error(f"{path} has no server that could offer a service")
    fallback = _named(servers, queue) if queue else []
    keys = {name: _offering(servers, name, given, fallback) for name, given in workload.offered_by.items()}
    offers = {entry.key: frozenset(name for name in keys if entry.key in keys[name]) for entry in entries}
    times = start_time if isinstance(start_time, Mapping) else {entry.name: start_time for entry in entries}
    start_times = {e.key: times.get(e.rqaddr or e.name, times.get(e.name, _START_TIME)) for e in entries}
    return DomainModel(replace(settings, messages=None, network=None), offers, start_times, workload.batches)


def _named(entries: Sequence[Entry], *names: str) -> list[Entry]:
    if found := [entry for entry in entries if entry.name in names or entry.rqaddr in names]:
        return found
    known = list(dict.fromkeys(name for entry in entries for name in (entry.rqaddr, entry.name) if name))
    remedy = suggest(names[0], known, f"give --queue, with one of {', '.join(known[:20])}")
    raise Error(f"the file has no queue or server named {brief(names[0])}; {remedy}")


def _offering(servers: list[Entry], service: str, given: Sequence[str], fallback: list[Entry]) -> set[str]:
    """Return the keys of the entries that offer a service. `given` holds the names that the load gives."""
    listing = [entry for entry in servers if service in dict(entry.launch.offers)]
    by_queue = [entry for entry in servers if entry.rqaddr in given]
    by_name = [entry for entry in servers if entry.name in given]
    able = [entry for entry in by_name if entry in listing or entry.launch.offer_all]
    possible = _by_queue([entry for entry in servers if entry.launch.offer_all])
    chosen = by_queue or able or by_name or listing or fallback or (_named(servers, *given) if given else [])
    if not chosen and len(possible) == 1:
        (chosen,) = possible.values()
    if chosen:
        shared = {entry.rqaddr for entry in chosen} - {None}
        return {entry.key for entry in servers if entry in chosen or entry.rqaddr in shared}
    queues = ", ".join(list(possible or _by_queue(servers))[:20])
    raise Error(
        f"cannot tell which of {queues} offers {brief(service)}, "
        "since no program is imported: give --queue, or `queue:` in the scenario, or -s in its CLOPT"
    )


def _by_queue(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group entries by RQADDR. An entry that has none is listed under its own name."""
    queues: dict[str, list[Entry]] = {}
    for entry in entries:
        queues.setdefault(entry.rqaddr or entry.name, []).append(entry)
    return queues
