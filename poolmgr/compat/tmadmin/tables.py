"""What the printing commands print, from the supervisor's board."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Board = dict[str, Any]


class Table(NamedTuple):
    head: str
    rule: str
    widths: tuple[int, ...]  # a negative one is set to the right, and 0 has no limit
    labels: tuple[str, ...]

    def lines(self, rows: Iterable[tuple[object, ...]], *, verbose: bool) -> Iterator[str]:
        if not verbose:
            yield from (self.head, self.rule)
        for row in rows:
            if verbose:
                yield from (f"{label:>20}: {cell}" for label, cell in zip(self.labels, row, strict=True))
                yield ""
            else:
                yield " ".join(map(_cell, map(str, row), self.widths)).rstrip()


def _cell(text: str, width: int) -> str:
    """Scripts count fields, so none is empty or has a blank. A number is never cut."""
    if width <= 0:
        return text.rjust(-width)
    text = "_".join(text.split()) or "-"
    return (text if len(text) <= width else text[: width - 1] + "+").ljust(width)


SERVERS = Table(
    "Prog Name      Queue Name  Grp Name      ID RqDone Load Done Current Service",
    "---------      ----------  --------      -- ------ --------- ---------------",
    (14, 11, 10, -5, -6, -9, 0),
    ("Prog Name", "Queue Name", "Group ID", "Server ID", "Requests done", "Load done", "Current Service"),
)
SERVICES = Table(
    "Service Name Routine Name Prog Name  Grp Name  ID    Machine  # Done Status",
    "------------ ------------ ---------  --------  --    -------  ------ ------",
    (12, 12, 10, 8, -3, -10, -7, 0),
    (
        "Service Name",
        "Routine Name",
        "Prog Name",
        "Group ID",
        "Server ID",
        "Machine",
        "Requests done",
        "Status",
    ),
)
QUEUES = Table(
    "Prog Name      Queue Name  # Serve Wk Queued  # Queued  Ave. Len    Machine",
    "---------      ------------------- ---------  --------  --------    -------",
    (14, 11, -6, -9, -9, -9, -10),
    ("Prog Name", "Queue Name", "# Servers", "Work Queued", "# Queued", "Ave. Length", "Machine"),
)
CLIENTS = Table(
    "LMID            User Name       Client Name     Time     Status  Bgn/Cmmt/Abrt",
    "--------------- --------------- --------------- -------- ------- -------------",
    (15, 15, 15, -8, 7, 0),
    ("LMID", "User Name", "Client Name", "Time", "Status", "Bgn/Cmmt/Abrt"),
)


def machine(board: Board) -> str:
    return str(board["domain"]["machine"] or "local")


def servers(board: Board, chosen: list[Board], *, with_supervisor: bool) -> Iterator[tuple[object, ...]]:
    if with_supervisor:
        yield "BBL", board["domain"]["name"], machine(board), 0, 0, 0, "(  IDLE )"
    for it in chosen:
        doing = it["running"][0] if it["running"] else f"({it['state'].upper():>6} )"
        yield it["name"], it["queue"], it["group"], it["srvid"], it["done"], it["load"], doing


def services(board: Board, chosen: list[Board], only: str | None) -> Iterator[tuple[object, ...]]:
    offers = {queue["name"]: queue["services"] for queue in board["queues"]}
    for it in chosen:
        for name, terms in offers.get(it["queue"], {}).items():
            if only in (None, name):
                state = "SUSP" if terms["suspended"] else "AVAIL"
                yield (
                    name,
                    terms["routine"],
                    it["name"],
                    it["group"],
                    it["srvid"],
                    machine(board),
                    it["tally"].get(name, 0),
                    state,
                )


def queues(board: Board, only: str | None) -> Iterator[tuple[object, ...]]:
    for it in board["queues"]:
        if only in (None, it["name"]):
            yield (
                it["program"],
                it["name"],
                it["servers"],
                it["load"],
                it["depth"],
                f"{it['mean_depth']:.1f}",
                machine(board),
            )


def clients(board: Board, user: str | None, name: str | None) -> Iterator[tuple[object, ...]]:
    for it in board["clients"]:
        if user in (None, it["user"]) and name in (None, it["name"]):
            minutes, seconds = divmod(int(it["time"]), 60)
            time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            yield machine(board), it["user"], it["name"], time, "BUSY" if it["busy"] else "IDLE", "0/0/0"


def statistics(board: Board) -> Iterator[str]:
    offers = {queue["name"]: len(queue["services"]) for queue in board["queues"]}
    counts = {
        "servers": len(board["servers"]),
        "services": sum(offers.get(it["queue"], 0) for it in board["servers"]),
        "request queues": len(offers),
        "server groups": len({it["group"] for it in board["servers"]}),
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
