"""A domain as the simulator knows it. No program is imported, so it must be told who offers what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from poolmgr.config.load import load as load_file
from poolmgr.config.settings import Entry, Kind, Settings
from poolmgr.errors import Error
from poolmgr.loadtest.loads.load import Load
from ubb.diagnostics import Severity, brief, suggest

START_TIME = 0.01


@dataclass(frozen=True)
class DomainModel:
    settings: Settings
    offers: Mapping[str, frozenset[str]]  # the load's services that each entry offers, by its key
    start_times: Mapping[str, float] = field(default_factory=dict)  # likewise

    @property
    def loaded(self) -> dict[str, list[Entry]]:
        """The entries that the load reaches, by queue."""
        return _by_queue([entry for entry in self.settings.entries if self.offers[entry.key]])

    def start_time(self, entry: Entry) -> float:
        return self.start_times.get(entry.key, START_TIME)

    def with_entries(self, *changed: Entry) -> "DomainModel":
        new = {entry.key: entry for entry in changed}
        entries = tuple(new.get(entry.key, entry) for entry in self.settings.entries)
        return replace(self, settings=replace(self.settings, entries=entries))


def read_model(
    path: str, load: Load, queue: str | None = None, start_time: float | Mapping[str, float] = START_TIME
) -> DomainModel:
    """`queue` takes the services that nothing else places. `start_time` is for all, or by entry or queue."""
    report = load_file(path, programs=False)
    if report.settings is None:
        errors = [found.render() for found in report.diagnostics if found.severity is Severity.ERROR]
        raise Error("\n".join(["nothing was simulated: the file has errors", *errors]))
    entries = report.settings.entries
    servers = [entry for entry in entries if entry.launch.kind is not Kind.COMMAND]
    if not servers:
        raise Error(f"{path} has no server that could offer a service")
    fallback = named(servers, queue) if queue else []
    homes = {name: _homes(servers, name, given, fallback) for name, given in load.offered_by.items()}
    offers = {
        entry.key: frozenset(name for name, keys in homes.items() if entry.key in keys) for entry in entries
    }
    times = start_time if isinstance(start_time, Mapping) else {entry.name: start_time for entry in entries}
    return DomainModel(
        report.settings,
        offers,
        {e.key: times[name] for e in entries for name in (e.name, e.rqaddr) if name and name in times},
    )


def named(entries: Sequence[Entry], *names: str) -> list[Entry]:
    if found := [entry for entry in entries if entry.name in names or entry.rqaddr in names]:
        return found
    known = list(dict.fromkeys(name for entry in entries for name in (entry.rqaddr, entry.name) if name))
    remedy = suggest(names[0], known, f"give --queue, with one of {', '.join(known[:20])}")
    raise Error(f"the file has no queue or server named {brief(names[0])}; {remedy}")


def _homes(servers: list[Entry], service: str, given: Sequence[str], fallback: list[Entry]) -> set[str]:
    """The keys of the entries that offer it."""
    listing = [entry for entry in servers if service in dict(entry.launch.offers)]
    by_queue = [entry for entry in servers if entry.rqaddr in given]
    by_name = [entry for entry in servers if entry.name in given]
    able = [entry for entry in by_name if entry in listing or entry.launch.offer_all]
    possible = _by_queue([entry for entry in servers if entry.launch.offer_all])
    chosen = by_queue or able or by_name or listing or fallback or (named(servers, *given) if given else [])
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


def _queue(entry: Entry) -> str:
    """Servers with no RQADDR have a queue each, and go by their entry's name."""
    return entry.rqaddr or entry.name


def _by_queue(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    queues: dict[str, list[Entry]] = {}
    for entry in entries:
        queues.setdefault(_queue(entry), []).append(entry)
    return queues
