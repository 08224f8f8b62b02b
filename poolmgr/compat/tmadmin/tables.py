"""Formats the output of tmadmin's print commands, from the supervisor's answer to `board`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Board = dict[str, Any]


class TableFormat(NamedTuple):
    head: str
    rule: str
    widths: tuple[int, ...]  # a negative width aligns right, and 0 means no limit
    labels: str  # the columns' names in verbose output, separated by commas

    def lines(self, rows: Iterable[tuple[object, ...]], *, verbose: bool) -> Iterator[str]:
        labels = self.labels.split(", ")
        if not verbose:
            yield from (self.head, self.rule)
        for row in rows:
            if verbose:
                yield from (f"{label:>20}: {cell}" for label, cell in zip(labels, row, strict=True))
                yield ""
            else:
                yield " ".join(map(_cell, map(str, row), self.widths)).rstrip()


def _cell(text: str, width: int) -> str:
    """Fit a cell, but never cut a number. Scripts count fields, so no cell is empty or has a blank."""
    if width <= 0:
        return text.rjust(-width)
    text = "_".join(text.split()) or "-"
    return (text if len(text) <= width else text[: width - 1] + "+").ljust(width)


SERVERS = TableFormat(
    "Prog Name      Queue Name  Grp Name      ID RqDone Load Done Current Service",
    "---------      ----------  --------      -- ------ --------- ---------------",
    (14, 11, 10, -5, -6, -9, 0),
    "Prog Name, Queue Name, Group ID, Server ID, Requests done, Load done, Current Service",
)
SERVICES = TableFormat(
    "Service Name Routine Name Prog Name  Grp Name  ID    Machine  # Done Status",
    "------------ ------------ ---------  --------  --    -------  ------ ------",
    (12, 12, 10, 8, -3, -10, -7, 0),
    "Service Name, Routine Name, Prog Name, Group ID, Server ID, Machine, Requests done, Status",
)
QUEUES = TableFormat(
    "Prog Name      Queue Name  # Serve Wk Queued  # Queued  Ave. Len    Machine",
    "---------      ------------------- ---------  --------  --------    -------",
    (14, 11, -6, -9, -9, -9, -10),
    "Prog Name, Queue Name, # Servers, Work Queued, # Queued, Ave. Length, Machine",
)
CLIENTS = TableFormat(
    "LMID            User Name       Client Name     Time     Status  Bgn/Cmmt/Abrt",
    "--------------- --------------- --------------- -------- ------- -------------",
    (15, 15, 15, -8, 7, 0),
    "LMID, User Name, Client Name, Time, Status, Bgn/Cmmt/Abrt",
)


def machine(board: Board) -> str:
    return str(board["domain"]["machine"] or "local")


def servers(board: Board, chosen: list[Board], *, with_supervisor: bool) -> Iterator[tuple[object, ...]]:
    if with_supervisor:
        yield "BBL", board["domain"]["name"], machine(board), 0, 0, 0, "(  IDLE )"
    for server in chosen:
        doing = server["running"][0] if server["running"] else f"({server['state'].upper():>6} )"
        yield *(server[key] for key in ("name", "queue", "group", "srvid", "done", "load")), doing


def services(board: Board, chosen: list[Board], only: str | None) -> Iterator[tuple[object, ...]]:
    offers = {queue["name"]: queue["services"] for queue in board["queues"]}
    for server in chosen:
        location = server["name"], server["group"], server["srvid"], machine(board)
        for name, offer in offers.get(server["queue"], {}).items():
            if only in (None, name):
                state = "SUSP" if offer["suspended"] else "AVAIL"
                yield name, offer["routine"], *location, server["tally"].get(name, 0), state


def queues(board: Board, only: str | None) -> Iterator[tuple[object, ...]]:
    for queue in board["queues"]:
        if only in (None, queue["name"]):
            cells = (queue[key] for key in ("program", "name", "servers", "load", "depth"))
            yield *cells, f"{queue['mean_depth']:.1f}", machine(board)


def clients(board: Board, user: str | None, name: str | None) -> Iterator[tuple[object, ...]]:
    for client in board["clients"]:
        if user in (None, client["user"]) and name in (None, client["name"]):
            minutes, seconds = divmod(int(client["time"]), 60)
            time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            state = "BUSY" if client["busy"] else "IDLE"
            yield machine(board), client["user"], client["name"], time, state, "0/0/0"


def statistics(board: Board) -> Iterator[str]:
    offers = {queue["name"]: len(queue["services"]) for queue in board["queues"]}
    counts = {
        "servers": len(board["servers"]),
        "services": sum(offers.get(server["queue"], 0) for server in board["servers"]),
        "request queues": len(offers),
        "server groups": len({server["group"] for server in board["servers"]}),
    }
    yield "Current Bulletin Board Status:"
    yield from (f"{f'Current number of {what}':>36}: {count}" for what, count in counts.items())


def parameters(board: Board) -> Iterator[str]:
    domain = board["domain"]
    values = {
        "DOMAINID": domain["name"],
        "MAXSERVERS": domain["max_servers"] or "unlimited",
        "MASTER": machine(board),
        "MODEL": "SHM",
        "LDBAL": "Y" if domain["balance"] else "N",
        "PERM": f"0{domain['perm']:03o}",
        "BLOCKTIME": f"{domain['blocktime']:g}s",
    }
    yield "Bulletin Board Parameters:"
    yield from (f"{key:>16}: {value}" for key, value in values.items())
