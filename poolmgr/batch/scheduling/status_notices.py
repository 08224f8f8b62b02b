"""Notices of a server's status. Whichever agent first sees a change announces it, so each goes out once."""

import math

from poolmgr.batch.rules.agents import AgentState, ServerStatus
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import agents, deliveries


def announce(cycle: Cycle) -> None:
    for server in cycle.servers.values():
        status, was = server.status, server.announced or ServerStatus.DOWN
        if status != was:
            agents.write(cycle.records.transaction, server.name, announced=status.value)
            if was == ServerStatus.DOWN:
                _notify(cycle, server, "started", None)
            if status in (ServerStatus.DOWN, ServerStatus.SUSPENDED):
                silence = None if server.alive else "its heartbeat has stopped"
                _notify(cycle, server, status.lower(), silence)
    if (server := cycle.server).status is ServerStatus.OVERLOADED:
        limit = server.setup.agent.overload_limit or server.setup.agent.sleep
        if not 0 <= cycle.now - (server.overload_announced or -math.inf) < limit:
            agents.write(cycle.records.transaction, server.name, overload_announced=cycle.now)
            _notify(cycle, server, "suspended", server.overload)


def _notify(cycle: Cycle, server: AgentState, event: str, message: str | None) -> None:
    facts = {"agent": server.name, "host": server.setup.host, "status": server.status, "message": message}
    deliveries.notify(cycle.records.transaction, event, server.setup.agent.notify, **facts)
