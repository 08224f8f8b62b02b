"""Why a request is blocked: the rules that decide whether a server may start a request now.

Agents use these rules to start requests, and `job list` uses them to explain a wait. The reason that an
operator sees is therefore the one that applies. `Admission.verdict` makes the checks in order.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.agents import QUARANTINE, Limit, WorkAssignment
from poolmgr.batch.rules.admission_key import AdmissionKey, Slot
from poolmgr.batch.rules.agents import AgentState, ServerStatus

_NO_LIMIT = Limit()


class WaitStage(IntEnum):
    """The check that stopped a request. A higher stage is nearer to starting, and LIMIT shows as Blocked."""

    SERVER = 0
    TYPE = 1
    CATEGORY = 2
    ASSIGNMENT = 3
    STATE = 4
    LIMIT = 5


class Wait(NamedTuple):
    stage: WaitStage
    reason: str
    everywhere: str = ""  # This replaces `reason` if every server gives the same one.


class Start(NamedTuple):
    assignment: str | None  # None means the default assignment.


def limits_of(server: AgentState, key: AdmissionKey) -> Iterator[tuple[str, str, Limit | None]]:
    """Yield a request's type and category, each with the server's limit, or None if it is not listed."""
    types, categories, task = server.config.agent.types, server.config.agent.categories, key.task
    yield "type", task.type, _NO_LIMIT if key.is_job or types is None else types.get(task.type)
    yield "category", task.category, _NO_LIMIT if categories is None else categories.get(task.category)


class Admission:
    """Counts what is running on every server at one moment, and checks requests against the limits."""

    def __init__(self, servers: Mapping[str, AgentState], active: Iterable[Slot], now: float) -> None:
        self._servers = servers
        self._pause_reasons = {name: server.pause_reason(now) for name, server in servers.items()}
        self._threads: dict[str, dict[str, int]] = {}
        self._exclusive: dict[str, WorkAssignment] = {}
        for name, server in servers.items():
            bindings = server.config.bindings
            wanted = {name: binding.assignment.threads(now) for name, binding in bindings.items()}
            self._threads[name] = share_threads(wanted, server.config.agent.threads)
            self._exclusive |= {
                name: bound.assignment for name, bound in bindings.items() if bound.exclusive and wanted[name]
            }
        self._used: Counter[tuple[str | None, ...]] = Counter()
        self._running: Counter[str] = Counter()
        self._excluded: dict[str, str] = {}
        for slot in active:
            self.take(slot)

    def take(self, slot: Slot) -> None:
        task, server = slot.key.task, slot.server
        if not (task.mode and task.partitions > 1):  # A partitioned process counts once for each partition.
            self._running[task.name] += 1
        for name in task.excludes:
            self._excluded[name] = task.name
        if not slot.key.is_job:  # A job does no work itself; its items do.
            used = self._used
            used[server,] += 1
            used[server, "category", task.category] += 1
            used[server, "type", task.type] += 1
            used[server, "assignment", slot.assignment] += 1

    def room(self, server: AgentState) -> int:
        agent = server.config.agent
        return min(agent.max_concurrent, agent.threads) - self._used[server.name,]

    def verdict(self, server: AgentState, key: AdmissionKey) -> Start | Wait:
        """Return the assignment under which the server can start the request, or why it cannot."""
        if wait := self._check_server(server, key) or self._check_type_and_category(server, key):
            return wait
        exclusive = () if key.is_job else self._exclusive.values()
        owners = sorted(assignment.name for assignment in exclusive if _matches(assignment, key))
        candidates = self._assignments_for(server, key, owners)
        if isinstance(candidates, Wait):
            return candidates
        if paused := self._pause_reasons[server.name]:
            return Wait(WaitStage.STATE, paused + "".join(f", and {owner} is exclusive" for owner in owners))
        if reason := self._check_process_limits(key) or self._check_server_limits(server, key):
            return Wait(WaitStage.LIMIT, reason)
        return self._pick_assignment(server, candidates) if candidates else Start(None)

    def why(self, key: AdmissionKey) -> Wait | None:
        """Explain a wait by the servers that come nearest to starting the request, or return None."""
        if key.server is not None and key.server not in self._servers:
            return Wait(WaitStage.SERVER, f"it asks for the server {key.server}, which has never started")
        waits = []
        for server in self._servers.values():
            verdict = self.verdict(server, key)
            if isinstance(verdict, Start):
                return None
            waits.append(verdict)
        if not waits:
            return Wait(WaitStage.SERVER, "no agent has been started; boot a domain that has one")
        stage = max(wait.stage for wait in waits)
        nearest = [wait for wait in waits if wait.stage is stage]
        general = {wait.everywhere for wait in waits}
        if len(general) == 1 and "" not in general and key.server is None:
            return Wait(stage, general.pop())
        return Wait(stage, "; ".join(dict.fromkeys(wait.reason for wait in nearest)))

    def _check_server(self, server: AgentState, key: AdmissionKey) -> Wait | None:
        if key.server == server.name:
            return None
        if key.server is not None and not _redistributes(self._servers.get(key.server), server):
            return Wait(WaitStage.SERVER, f"it asks for the server {key.server}")
        if not server.config.agent.load_balancing:
            general = "it names no server, and none has load balancing on"
            return Wait(WaitStage.SERVER, f"{server.name} takes only requests that name it", general)
        return None

    def _check_type_and_category(self, server: AgentState, key: AdmissionKey) -> Wait | None:
        for kind, name, limit in limits_of(server, key):
            stage, subject = WaitStage[kind.upper()], f"{kind} {name}"
            if limit is None:
                return Wait(stage, f"{server.name} does not list {subject}", f"no server lists {subject}")
            if limit.max_concurrent == 0:
                return Wait(stage, f"{subject} is switched off on {server.name}, by a limit of 0")
        return None

    def _assignments_for(self, server: AgentState, key: AdmissionKey, owners: list[str]) -> list[str] | Wait:
        """List the server's assignments that match the request. An empty list means the default one."""
        bindings = server.config.bindings
        if len(owners) > 1:
            names = f"{'both' if len(owners) == 2 else 'each of'} {', '.join(owners[:-1])} and {owners[-1]}"
            return Wait(WaitStage.ASSIGNMENT, f"excluded by {names}")
        if owners:
            elsewhere = f"{owners[0]} is exclusive, and is not bound to {server.name}"
            return owners if owners[0] in bindings else Wait(WaitStage.ASSIGNMENT, elsewhere)
        if key.is_job or not bindings:
            return []
        if candidates := [name for name, binding in bindings.items() if _matches(binding.assignment, key)]:
            return candidates
        if QUARANTINE.name in bindings:
            remedy = f"`poolmgr agent unbind {server.name} {QUARANTINE.name}`"
            return Wait(WaitStage.ASSIGNMENT, f"{server.name} is new, and in quarantine until {remedy}")
        bound = ", ".join(bindings)
        return Wait(WaitStage.ASSIGNMENT, f"it matches no work assignment of {server.name} ({bound})")

    def _check_process_limits(self, key: AdmissionKey) -> str | None:
        task = key.task
        if task.max_concurrent is not None and self._running[task.name] >= task.max_concurrent:
            return f"{task.name} is at its limit of {task.max_concurrent} across all servers"
        other = self._excluded.get(task.name) or next(filter(self._running.get, task.excludes), None)
        return other and f"{task.name} may not run at the same time as {other}"

    def _check_server_limits(self, server: AgentState, key: AdmissionKey) -> str | None:
        agent = server.config.agent
        if not key.is_job:
            for kind, name, listed in reversed([*limits_of(server, key)]):  # The category comes first.
                limit = (listed or _NO_LIMIT).max_concurrent
                if limit is not None and self._used[server.name, kind, name] >= limit:
                    return f"{kind} {name} is at its limit of {limit} on {server.name}"
        if self.room(server) > 0:
            return None
        limit, setting = min((agent.max_concurrent, "max_concurrent"), (agent.threads, "threads"))
        return f"{server.name} is at its limit of {limit} ({setting})"

    def _pick_assignment(self, server: AgentState, candidates: list[str]) -> Start | Wait:
        threads = self._threads[server.name]
        for name in candidates:
            if self._used[server.name, "assignment", name] < threads[name]:
                return Start(name)
        if full := next(filter(threads.get, candidates), None):
            reason = f"work assignment {full} is at its limit of {threads[full]} on {server.name}"
            return Wait(WaitStage.LIMIT, reason)
        reason = f"work assignment {candidates[0]} has no active workshift on {server.name}"
        return Wait(WaitStage.STATE, reason)


def _matches(assignment: WorkAssignment, key: AdmissionKey) -> bool:
    task = key.task
    return assignment.match.holds((task.name, *key.within), key.user, task.category, task.type)


def _redistributes(named: AgentState | None, taker: AgentState) -> bool:
    """Say whether `taker` may run the requests that ask for the server `named`."""
    if named is None or named.status is not ServerStatus.DOWN:
        return False
    rule, os = named.config.agent.redistribute, named.config.agent.os or named.config.os
    return rule == "any_os" or (rule == "same_os" and os == taker.config.os)


def share_threads(wanted: Mapping[str, int], threads: int) -> dict[str, int]:
    """Share a server's threads among its work assignments.

    If they want more than there are, shares are proportional, by largest remainder, and at least one each.
    The shares can then exceed `threads`, but `Admission.room` still enforces the server's total.
    """
    total = sum(wanted.values())
    if total <= threads:
        return dict(wanted)
    shares = {name: count * threads // total for name, count in wanted.items()}
    by_remainder = sorted(wanted, key=lambda name: (-(wanted[name] * threads % total), name))
    for name in by_remainder[: threads - sum(shares.values())]:
        shares[name] += 1
    return {name: max(share, min(1, wanted[name])) for name, share in shares.items()}
