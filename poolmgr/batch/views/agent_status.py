"""An agent's status: its load, its limits, and how many requests run under each limit."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.daemons import log
from poolmgr.batch.definitions.model.agents import Limit
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentState
from poolmgr.batch.rules.why_blocked import share_threads
from poolmgr.batch.views.monitor import Monitor

AgentDescription = dict[str, Any]  # This has the fields of `poolmgr agent list --json`.


def describe_agent(monitor: Monitor, name: str) -> AgentDescription:
    (state, holder, cpu, memory), now = monitor.agent_rows[name], monitor.records.now
    config, agent = state.config, state.config.agent
    worker = ProcessIdentity.decode(holder) if holder and state.alive else None
    slots = [slot for slot in monitor.slots if slot.agent == name and not slot.key.is_job]
    wanted = {key: binding.assignment.threads(now) for key, binding in config.bindings.items()}
    threads = share_threads(wanted, agent.threads)
    return {
        "name": name,
        "status": state.status,
        "reason": state.pause_reason(now),
        "host": worker.host if worker else None,
        "pid": worker.process.pid if worker else None,
        "heartbeat": to_datetime(state.beat or None),
        "running": len(slots),
        "max_concurrent": agent.max_concurrent,
        "cpu": round(cpu, 1) if worker and cpu is not None else None,
        "cpu_threshold": agent.cpu_threshold,
        "memory": round(memory, 1) if worker and memory is not None else None,
        "memory_threshold": agent.memory_threshold,
        "load_balancing": agent.load_balancing,
        "redistribute": agent.redistribute,
        "hours": list(map(str, agent.hours)) or ["24x7"],
        "dispatcher": config.dispatcher,
        "report_node": agent.distribution and agent.distribution.node,
        "daemon": _daemon(monitor, state),
        "categories": _limits(agent.categories, Counter(slot.key.task.category for slot in slots)),
        "types": _limits(agent.types, Counter(slot.key.task.type for slot in slots)),
        "assignments": [
            {
                "name": key,
                "mode": "exclusive" if binding.exclusive else "standard",
                "running": sum(slot.assignment == key for slot in slots),
                "threads": threads[key],
            }
            for key, binding in config.bindings.items()
        ],
    }


def _limits(listed: Mapping[str, Limit] | None, running: Counter[str]) -> list[dict[str, Any]] | None:
    if listed is None:
        return None
    return [
        {
            "name": name,
            "priority": limit.priority,
            "running": running[name],
            "max_concurrent": limit.max_concurrent,
        }
        for name, limit in listed.items()
    ]


def _daemon(monitor: Monitor, agent: AgentState) -> AgentDescription | None:
    if (settings := agent.config.agent.daemon) is None:
        return None
    state = log.state(monitor.records.transaction, agent.name)
    worker = state.worker(agent)
    return {"group": settings.group, "pid": worker and worker.process.pid, "cycles": state.cycles}


def format_use(agent: AgentDescription, key: str) -> str:
    """Format an agent's "cpu" or "memory" use, with its threshold if it has one."""
    used, threshold = agent[key], agent[f"{key}_threshold"]
    return ("-" if used is None else f"{used:.0f}%") + (f" of {threshold:g}%" if threshold else "")
