"""The server list, as `poolmgr agent` prints it."""

from collections.abc import Iterable, Iterator

from poolmgr.batch.api.request import shown
from poolmgr.batch.views.agent_status import Account, use
from poolmgr.cli.batch.showing import details
from poolmgr.cli.output import table


def _running(server: Account) -> str:
    return f"{server['running']} of {server['max_concurrent']}"


def listing(servers: Iterable[Account]) -> str:
    rows = (
        (
            *(it["name"], it["status"], it["host"], _running(it), use(it, "cpu"), use(it, "memory")),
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
        | {"running": _running(server), "cpu": use(server, "cpu"), "memory": use(server, "memory")}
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
