"""The steps of a cycle that write this agent's heartbeat, check the others', and announce changes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import psutil

from poolmgr.batch.rules.agents import AgentState, ServerStatus
from poolmgr.batch.rules.detectors import FailureDetector, OverloadDetector
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import agents, deliveries

_SAMPLE_INTERVAL = 1.0  # CPU and memory use are sampled at most this often, in seconds.


def _host_use() -> tuple[float, float]:
    return psutil.cpu_percent(), psutil.virtual_memory().percent


class Heartbeat:
    def __init__(self, sample: Callable[[], tuple[float, float]] = _host_use) -> None:
        self._sample = sample
        self._load = OverloadDetector()
        self._last_sample = self._last_beat = -math.inf

    def beat(self, cycle: Cycle, **state: Any) -> None:
        """Write the agent's state and its host's load, if a heartbeat is due or the state has changed."""
        server, load, now = cycle.server, self._load, cycle.now
        agent = server.config.agent
        if not 0 <= now - self._last_sample < _SAMPLE_INTERVAL:
            self._last_sample = now
            load.add(now, *self._sample())
        if agent.cpu_threshold or agent.memory_threshold:
            cycle.wake_by(self._last_sample + _SAMPLE_INTERVAL)
        state["overload"] = load.overload(agent)
        changed = any(getattr(server, key) != value for key, value in state.items())
        if changed or not 0 <= now - self._last_beat < 0.9 * agent.heartbeat:
            transaction, self._last_beat = cycle.records.transaction, now
            transaction.database.check_version(transaction.execute)
            agents.write(transaction, cycle.name, beat=now, cpu=load.cpu, memory=load.memory, **state)
            transaction.changed |= changed
            cycle.servers[cycle.name] = dataclasses.replace(server, beat=now, **state)
        cycle.wake_by(self._last_beat + agent.heartbeat)


def mark_dead_agents(cycle: Cycle, detector: FailureDetector) -> None:
    for name, server in cycle.servers.items():
        if name != cycle.name and server.alive and detector.expired(server.beat, server.lease):
            agents.write(cycle.records.transaction, name, life=None)
            cycle.records.transaction.changed = True
            cycle.servers[name] = dataclasses.replace(server, alive=False)
            message = f"{name} is down: it has had no heartbeat for {cycle.now - server.beat:.1f} s"
            cycle.warnings.append(("agent_down", message))


def announce_status_changes(cycle: Cycle) -> None:
    """Queue notices of servers' statuses. The first agent to see a change records it, so it is sent once."""
    for server in cycle.servers.values():
        status, previous = server.status, server.announced or ServerStatus.DOWN
        if status != previous:
            agents.write(cycle.records.transaction, server.name, announced=status.value)
            if previous == ServerStatus.DOWN:
                _notify(cycle, server, "started", None)
            if status in (ServerStatus.DOWN, ServerStatus.SUSPENDED):
                cause = None if server.alive else "its heartbeat has stopped"
                _notify(cycle, server, status.lower(), cause)
    if (server := cycle.server).status is ServerStatus.OVERLOADED:
        limit = server.config.agent.overload_limit or server.config.agent.sleep
        if not 0 <= cycle.now - (server.overload_announced or -math.inf) < limit:
            agents.write(cycle.records.transaction, server.name, overload_announced=cycle.now)
            _notify(cycle, server, "suspended", server.overload)


def _notify(cycle: Cycle, server: AgentState, event: str, message: str | None) -> None:
    facts = {"agent": server.name, "host": server.config.host, "status": server.status, "message": message}
    deliveries.notify(cycle.records.transaction, event, server.config.agent.notify, **facts)
