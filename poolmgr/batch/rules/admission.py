"""Whether a server may start a request now, and if not, why.

Agents and `job list` ask the same questions, so the reason that is shown is the one that applies.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.agents import QUARANTINE, Limit, WorkAssignment
from poolmgr.batch.rules.admission_key import AdmissionKey, Slot
from poolmgr.batch.rules.agents import AgentState, ServerStatus
from poolmgr.batch.rules.threads import allot

_ANY = Limit()


class WaitStage(IntEnum):
    """How near a request came to starting on a server."""

    PLACE = 0
    TYPE = 1
    CATEGORY = 2
    ASSIGNMENT = 3
    STATE = 4
    LIMIT = 5


class Wait(NamedTuple):
    stage: WaitStage
    reason: str
    everywhere: str = ""  # to say instead, if it is so on every server


class Start(NamedTuple):
    assignment: str | None  # None for the default one


def limit_of(listed: Mapping[str, Limit] | None, name: str) -> Limit | None:
    return _ANY if listed is None else listed.get(name)


class Admission:
    def __init__(self, servers: Mapping[str, AgentState], active: Iterable[Slot], now: float) -> None:
        self._servers = servers
        self._pauses = {name: server.pause(now) for name, server in servers.items()}
        self._threads: dict[str, dict[str, int]] = {}
        self._exclusive: dict[str, WorkAssignment] = {}
        for name, server in servers.items():
            bindings = server.setup.bindings
            asked = {key: binding.assignment.threads(now) for key, binding in bindings.items()}
            self._threads[name] = allot(asked, server.setup.agent.threads)
            self._exclusive |= {
                key: it.assignment for key, it in bindings.items() if it.exclusive and asked[key]
            }
        self._used: Counter[tuple[str | None, ...]] = Counter()
        self._running: Counter[str] = Counter()
        self._excluded: dict[str, str] = {}
        for slot in active:
            self.take(slot)

    def take(self, slot: Slot) -> None:
        task, server = slot.terms.task, slot.server
        self._running[task.name] += not (task.mode and task.partitions > 1)  # its partitions count instead
        for name in task.excludes:
            self._excluded[name] = task.name
        if not slot.terms.is_job:  # only its items do work
            used = self._used
            used[server,] += 1
            used[server, "category", task.category] += 1
            used[server, "type", task.type] += 1
            used[server, "assignment", slot.assignment] += 1

    def room(self, server: AgentState) -> int:
        agent = server.setup.agent
        return min(agent.max_concurrent, agent.threads) - self._used[server.name,]

    def verdict(self, server: AgentState, terms: AdmissionKey) -> Start | Wait:
        if wait := self._misplaced(server, terms) or self._unlisted(server, terms):
            return wait
        owners = (
            [] if terms.is_job else sorted(key for key, it in self._exclusive.items() if _matches(it, terms))
        )
        offers = self._offers(server, terms, owners)
        if isinstance(offers, Wait):
            return offers
        if pause := self._pauses[server.name]:
            return Wait(WaitStage.STATE, pause + "".join(f", and {owner} is exclusive" for owner in owners))
        if reason := self._rivalry(terms) or self._crowding(server, terms):
            return Wait(WaitStage.LIMIT, reason)
        return self._thread(server, offers) if offers else Start(None)

    def why(self, terms: AdmissionKey) -> Wait | None:
        """What holds it back on the servers where it comes nearest to starting. None if one can start it."""
        if terms.server is not None and terms.server not in self._servers:
            return Wait(
                WaitStage.PLACE, f"it asks for the server {terms.server}, which no agent has started as"
            )
        waits = []
        for server in self._servers.values():
            verdict = self.verdict(server, terms)
            if isinstance(verdict, Start):
                return None
            waits.append(verdict)
        if not waits:
            return Wait(WaitStage.PLACE, "no agent has been started; boot a domain that has one")
        stage = max(wait.stage for wait in waits)
        nearest = [wait for wait in waits if wait.stage is stage]
        general = {wait.everywhere for wait in waits}
        if len(general) == 1 and "" not in general and terms.server is None:
            return Wait(stage, general.pop())
        return Wait(stage, "; ".join(dict.fromkeys(wait.reason for wait in nearest)))

    def _misplaced(self, server: AgentState, terms: AdmissionKey) -> Wait | None:
        if terms.server == server.name:
            return None
        if terms.server is not None and not _hands_over(self._servers.get(terms.server), server):
            return Wait(WaitStage.PLACE, f"it asks for the server {terms.server}")
        if not server.setup.agent.load_balancing:
            general = "it names no server, and none has load balancing on"
            return Wait(WaitStage.PLACE, f"{server.name} takes only requests that name it", general)
        return None

    def _unlisted(self, server: AgentState, terms: AdmissionKey) -> Wait | None:
        agent, task = server.setup.agent, terms.task
        for stage, kind, listed, name in (
            (WaitStage.TYPE, "type", None if terms.is_job else agent.types, task.type),
            (WaitStage.CATEGORY, "category", agent.categories, task.category),
        ):
            limit = limit_of(listed, name)
            if limit is None:
                return Wait(
                    stage, f"{server.name} does not list {kind} {name}", f"no server lists {kind} {name}"
                )
            if limit.max_concurrent == 0:
                return Wait(stage, f"{kind} {name} is switched off on {server.name}, by a limit of 0")
        return None

    def _offers(self, server: AgentState, terms: AdmissionKey, owners: list[str]) -> list[str] | Wait:
        """The server's assignments that could run it; none stands for the default one."""
        bindings = server.setup.bindings
        if len(owners) > 1:
            names = f"{', '.join(owners[:-1])} and {owners[-1]}"
            return Wait(
                WaitStage.ASSIGNMENT, f"excluded by {'both' if len(owners) == 2 else 'each of'} {names}"
            )
        if owners:
            elsewhere = f"{owners[0]} is exclusive, and is not bound to {server.name}"
            return owners if owners[0] in bindings else Wait(WaitStage.ASSIGNMENT, elsewhere)
        if terms.is_job or not bindings:
            return []
        if offers := [name for name, binding in bindings.items() if _matches(binding.assignment, terms)]:
            return offers
        if QUARANTINE.name in bindings:
            remedy = f"`poolmgr agent unbind {server.name} {QUARANTINE.name}`"
            return Wait(WaitStage.ASSIGNMENT, f"{server.name} is new, and in quarantine until {remedy}")
        return Wait(
            WaitStage.ASSIGNMENT, f"it matches no work assignment of {server.name} ({', '.join(bindings)})"
        )

    def _rivalry(self, terms: AdmissionKey) -> str | None:
        task = terms.task
        if task.max_concurrent is not None and self._running[task.name] >= task.max_concurrent:
            return f"{task.name} is at its limit of {task.max_concurrent} across all servers"
        rival = self._excluded.get(task.name) or next((it for it in task.excludes if self._running[it]), None)
        return rival and f"{task.name} may not run at the same time as {rival}"

    def _crowding(self, server: AgentState, terms: AdmissionKey) -> str | None:
        agent, task = server.setup.agent, terms.task
        if not terms.is_job:
            for kind, listed, name in (
                ("category", agent.categories, task.category),
                ("type", agent.types, task.type),
            ):
                most = (limit_of(listed, name) or _ANY).max_concurrent
                if most is not None and self._used[server.name, kind, name] >= most:
                    return f"{kind} {name} is at its limit of {most} on {server.name}"
        if self.room(server) > 0:
            return None
        if agent.max_concurrent <= agent.threads:
            return f"{server.name} is at its limit of {agent.max_concurrent} (max_concurrent)"
        return f"{server.name} is at its limit of {agent.threads} (threads)"

    def _thread(self, server: AgentState, offers: list[str]) -> Start | Wait:
        threads = self._threads[server.name]
        for name in offers:
            if self._used[server.name, "assignment", name] < threads[name]:
                return Start(name)
        if full := [name for name in offers if threads[name]]:
            return Wait(
                WaitStage.LIMIT,
                f"work assignment {full[0]} is at its limit of {threads[full[0]]} on {server.name}",
            )
        return Wait(WaitStage.STATE, f"work assignment {offers[0]} has no active workshift on {server.name}")


def _matches(assignment: WorkAssignment, terms: AdmissionKey) -> bool:
    task = terms.task
    return assignment.match.holds((task.name, *terms.within), terms.user, task.category, task.type)


def _hands_over(named: AgentState | None, taker: AgentState) -> bool:
    if named is None or named.status is not ServerStatus.DOWN:
        return False
    rule, os = named.setup.agent.redistribute, named.setup.agent.os or named.setup.os
    return rule == "any_os" or (rule == "same_os" and os == taker.setup.os)
