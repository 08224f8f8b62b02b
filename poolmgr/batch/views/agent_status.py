"""How each agent stands: its load, its limits, and what runs under them."""

from collections import Counter
from typing import Any

from poolmgr.batch.api.request import moment
from poolmgr.batch.daemons import log
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentState
from poolmgr.batch.rules.threads import allot
from poolmgr.batch.views.monitor import Monitor

Account = dict[str, Any]  # as in --json


def account(monitor: Monitor, name: str) -> Account:
    (server, life, cpu, memory), now = monitor.listings[name], monitor.records.now
    setup, agent = server.setup, server.setup.agent
    worker = ProcessIdentity.decode(life) if life and server.alive else None
    slots = [slot for slot in monitor.slots if slot.server == name and not slot.terms.is_job]
    threads = allot({key: it.assignment.threads(now) for key, it in setup.bindings.items()}, agent.threads)
    limits = {}
    for key, listed, running in (
        ("categories", agent.categories, Counter(slot.terms.task.category for slot in slots)),
        ("types", agent.types, Counter(slot.terms.task.type for slot in slots)),
    ):
        rows = (listed or {}).items()
        limits[key] = (
            None
            if listed is None
            else [
                {
                    "name": each,
                    "priority": it.priority,
                    "running": running[each],
                    "max_concurrent": it.max_concurrent,
                }
                for each, it in rows
            ]
        )
    return {
        "name": name,
        "status": server.status,
        "reason": server.pause(now),
        "host": worker.host if worker else None,
        "pid": worker.process.pid if worker else None,
        "heartbeat": moment(server.beat or None),
        "running": len(slots),
        "max_concurrent": agent.max_concurrent,
        "cpu": round(cpu, 1) if worker and cpu is not None else None,
        "cpu_threshold": agent.cpu_threshold,
        "memory": round(memory, 1) if worker and memory is not None else None,
        "memory_threshold": agent.memory_threshold,
        "load_balancing": agent.load_balancing,
        "redistribute": agent.redistribute,
        "hours": list(map(str, agent.hours)) or ["24x7"],
        "dispatcher": setup.dispatcher,
        "report_node": agent.distribution and agent.distribution.node,
        "daemon": _daemon(monitor, server),
        **limits,
        "assignments": [
            {
                "name": key,
                "mode": "exclusive" if binding.exclusive else "standard",
                "running": sum(slot.assignment == key for slot in slots),
                "threads": threads[key],
            }
            for key, binding in setup.bindings.items()
        ],
    }


def _daemon(monitor: Monitor, server: AgentState) -> Account | None:
    if (settings := server.setup.agent.daemon) is None:
        return None
    state = log.state(monitor.records.transaction, server.name)
    worker = state.worker(server)
    return {"group": settings.group, "pid": worker and worker.process.pid, "cycles": state.cycles}


def use(server: Account, key: str) -> str:
    used, threshold = server[key], server[f"{key}_threshold"]
    return ("-" if used is None else f"{used:.0f}%") + (f" of {threshold:g}%" if threshold else "")
