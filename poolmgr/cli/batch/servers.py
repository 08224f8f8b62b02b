"""The server list, as `poolmgr agent` prints it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from poolmgr.batch.daemons import log
from poolmgr.batch.monitor import Monitor
from poolmgr.batch.request import moment, shown
from poolmgr.batch.rules.servers import Server
from poolmgr.batch.rules.threads import allot
from poolmgr.batch.workers import Worker
from poolmgr.cli.batch.showing import details
from poolmgr.cli.terminal import table

Account = dict[str, Any]  # as in --json


def account(monitor: Monitor, name: str) -> Account:
    (server, life, cpu, memory), now = monitor.listings[name], monitor.records.now
    setup, agent = server.setup, server.setup.agent
    worker = Worker.decode(life) if life and server.alive else None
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


def _daemon(monitor: Monitor, server: Server) -> Account | None:
    if (settings := server.setup.agent.daemon) is None:
        return None
    state = log.state(monitor.records.transaction, server.name)
    worker = state.worker(server)
    return {"group": settings.group, "pid": worker and worker.process.pid, "cycles": state.cycles}


def _use(server: Account, key: str) -> str:
    use, threshold = server[key], server[f"{key}_threshold"]
    return ("-" if use is None else f"{use:.0f}%") + (f" of {threshold:g}%" if threshold else "")


def _running(server: Account) -> str:
    return f"{server['running']} of {server['max_concurrent']}"


def listing(servers: Iterable[Account]) -> str:
    rows = (
        (
            *(it["name"], it["status"], it["host"], _running(it), _use(it, "cpu"), _use(it, "memory")),
            *(it["heartbeat"] and shown(it["heartbeat"]), it["reason"] or ""),
        )
        for it in servers
    )
    return table(("AGENT", "STATUS", "HOST", "RUNNING", "CPU", "MEMORY", "HEARTBEAT", "REMARK"), rows)


def sheet(server: Account) -> Iterator[str]:
    switches = {key: "on" if server[key] else "off" for key in ("load_balancing", "dispatcher")}
    daemon = server["daemon"]
    life = f"running as pid {daemon['pid']}" if daemon and daemon["pid"] else "not running"
    yield details(
        {key: server[key] for key in ("name", "status", "reason", "host", "pid", "heartbeat")}
        | {"running": _running(server), "cpu": _use(server, "cpu"), "memory": _use(server, "memory")}
        | switches
        | {"redistribute": server["redistribute"], "hours": ", ".join(server["hours"])}
        | {
            "report_node": server["report_node"],
            "daemon": daemon and f"group {daemon['group']}, {life}, {daemon['cycles']} cycles",
        }
        | {key: "all" for key in ("categories", "types") if server[key] is None}
        | {"assignments": None if server["assignments"] else "the default one"}
    )
    for key, titles in (
        ("categories", ("CATEGORY", "PRIORITY", "RUNNING", "LIMIT")),
        ("types", ("TYPE", "PRIORITY", "RUNNING", "LIMIT")),
        ("assignments", ("ASSIGNMENT", "MODE", "RUNNING", "THREADS")),
    ):
        if server[key]:
            yield table(titles, [list(row.values()) for row in server[key]])
