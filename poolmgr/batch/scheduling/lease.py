"""An agent's lease on its name, and the heartbeat that renews it.

A cycle decides nothing unless the agent still holds the lease. It also checks the other agents' heartbeats.
"""

import dataclasses
import math
import platform
import time
from collections.abc import Callable
from typing import Any

import psutil

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import (
    AgentConfig,
    AgentState,
    AgentStatus,
    DesiredState,
    FailureDetector,
    OverloadDetector,
)
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import agents, outbox, recurrences, submitting
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error
from poolmgr.store.database import Transaction

_MAX_WAIT = 45.0  # An agent waits no longer than this for a lease, since a server's start has a timeout.
_POLL_INTERVAL = 0.1
_SAMPLE_INTERVAL = 1.0  # CPU and memory use are sampled at most this often, in seconds.


class AgentLease:
    def __init__(self, name: str, identity: ProcessIdentity) -> None:
        self.name = name
        self._identity = identity
        self._holder = identity.encode()

    def acquire(self, database: Database, definitions: Definitions) -> None:
        """Take the lease at startup. If another host holds it, wait for its next heartbeat or its expiry."""
        name, system = self.name, platform.system().lower()
        if (defined := definitions.agent(name).os) not in (None, system):
            raise Error(f"the agent {name} is defined for {defined}, and this host runs {system}")
        first_beat, used = None, output.highest_instance(definitions.storage.output)
        while True:
            with database.locked_transaction() as transaction:
                database.check_version(transaction.execute)  # It may have been migrated since the last look.
                row = agents.read(transaction, definitions).get(name)
                holder = ProcessIdentity.decode(row.holder) if row and row.holder else None
                if not row or not holder or self._replaces(holder) or _is_free(row, transaction.now):
                    self._take(transaction, definitions)
                    submitting.number_after(transaction, used)
                    agents.write(transaction, name, announced=None)
                    if row and not holder and row.state.desired is DesiredState.STOP:  # A boot ends a stop.
                        agents.write(transaction, name, orders=DesiredState.RUN.value)
                    return
            first_beat = first_beat or row.state.beat
            left = row.state.beat + row.state.lease - transaction.now
            if holder.is_local or row.state.beat != first_beat or left > _MAX_WAIT:
                expiry = f". If that host is dead, the name is free in {left:.0f} s" * (not holder.is_local)
                raise Error(
                    f"the agent {name} is running already, as pid {holder.process.pid} on {holder.host}; "
                    f"stop it, or give this one another name with -S{expiry}"
                )
            time.sleep(_POLL_INTERVAL)

    def check(
        self, transaction: Transaction, definitions: Definitions, *, edited: bool, regain: bool
    ) -> dict[str, AgentState]:
        """Return every agent's state, or nothing if the lease is lost. `regain` retakes a free lease."""
        rows = agents.read(transaction, definitions)
        own = rows.get(self.name)
        held = own is not None and own.holder == self._holder
        if not held and not (regain and (own is None or _is_free(own, transaction.now))):
            return {}
        if edited or not held:
            self._take(transaction, definitions)
            rows = agents.read(transaction, definitions)
        return {name: row.state for name, row in rows.items()}

    def release(self, database: Database, definitions: Definitions) -> None:
        with database.locked_transaction() as transaction:
            own = agents.read(transaction, definitions).get(self.name)
            if own and own.holder == self._holder:
                agents.write(transaction, self.name, life=None)
                transaction.changed = True

    def _replaces(self, holder: ProcessIdentity) -> bool:
        """Say whether the holder is in this domain. `poolmgr restart` starts the new agent first."""
        return (holder.host, holder.domain) == (self._identity.host, self._identity.domain)

    def _take(self, transaction: Transaction, definitions: Definitions) -> None:
        """Take the agent's name, and save its settings and the recurrences from the batch file."""
        peers = {name: row.state for name, row in agents.read(transaction, definitions).items()}
        config = peers.pop(self.name).config if self.name in peers else AgentConfig()
        config = config.with_file(definitions.agent(self.name), definitions.assignments)
        config = config.started_on(platform.system().lower(), peers.values())
        config = config.model_copy(update={"host": self._identity.host})
        agents.save(transaction, self.name, config, life=self._holder, beat=transaction.now, closing=False)
        for recurrence in definitions.recurrences.values():
            recurrences.register(transaction, recurrence)


def _is_free(row: agents.AgentRow, now: float) -> bool:
    if row.holder is None or not row.state.as_of(now).alive:
        return True
    holder = ProcessIdentity.decode(row.holder)
    return holder.is_local and holder.process.wait(0)


def _host_use() -> tuple[float, float]:
    return psutil.cpu_percent(), psutil.virtual_memory().percent


class Heartbeat:
    def __init__(self, sample: Callable[[], tuple[float, float]] = _host_use) -> None:
        self._sample = sample
        self._load = OverloadDetector()
        self._last_sample = self._last_beat = -math.inf

    def beat(self, cycle: Cycle, **state: Any) -> None:
        """Write the agent's state and its host's load, if a heartbeat is due or the state has changed."""
        agent, load, now = cycle.agent, self._load, cycle.now
        definition = agent.config.agent
        if not 0 <= now - self._last_sample < _SAMPLE_INTERVAL:
            self._last_sample = now
            load.add(now, *self._sample())
        if definition.cpu_threshold or definition.memory_threshold:
            cycle.wake_by(self._last_sample + _SAMPLE_INTERVAL)
        state["overload"] = load.overload(definition)
        changed = any(getattr(agent, key) != value for key, value in state.items())
        if changed or not 0 <= now - self._last_beat < 0.9 * definition.heartbeat:
            transaction, self._last_beat = cycle.records.transaction, now
            transaction.database.check_version(transaction.execute)
            agents.write(transaction, cycle.name, beat=now, cpu=load.cpu, memory=load.memory, **state)
            transaction.changed |= changed
            cycle.agents[cycle.name] = dataclasses.replace(agent, beat=now, **state)
        cycle.wake_by(self._last_beat + definition.heartbeat)


def mark_dead_agents(cycle: Cycle, detector: FailureDetector) -> None:
    for name, agent in cycle.agents.items():
        if name != cycle.name and agent.alive and detector.expired(agent.beat, agent.lease):
            agents.write(cycle.records.transaction, name, life=None)
            cycle.records.transaction.changed = True
            cycle.agents[name] = dataclasses.replace(agent, alive=False)
            message = f"{name} is down: it has had no heartbeat for {cycle.now - agent.beat:.1f} s"
            cycle.warnings.append(("agent_down", message))


def announce_status_changes(cycle: Cycle) -> None:
    """Queue notices of agents' statuses. The first agent to see a change records it, so it is sent once."""
    for agent in cycle.agents.values():
        status, previous = agent.status, agent.announced or AgentStatus.DOWN
        if status != previous:
            agents.write(cycle.records.transaction, agent.name, announced=status.value)
            if previous == AgentStatus.DOWN:
                _notify(cycle, agent, "started", None)
            if status in (AgentStatus.DOWN, AgentStatus.SUSPENDED):
                cause = None if agent.alive else "its heartbeat has stopped"
                _notify(cycle, agent, status.lower(), cause)
    if (agent := cycle.agent).status is AgentStatus.OVERLOADED:
        limit = agent.config.agent.overload_limit or agent.config.agent.sleep
        if not 0 <= cycle.now - (agent.overload_announced or -math.inf) < limit:
            agents.write(cycle.records.transaction, agent.name, overload_announced=cycle.now)
            _notify(cycle, agent, "suspended", agent.overload)


def _notify(cycle: Cycle, agent: AgentState, event: str, message: str | None) -> None:
    facts = {"agent": agent.name, "host": agent.config.host, "status": agent.status, "message": message}
    outbox.notify(cycle.records.transaction, event, agent.config.agent.notify, **facts)
