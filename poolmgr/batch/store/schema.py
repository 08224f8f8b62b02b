"""The tables. A change here needs a migration. Times are seconds since the epoch, by the database's clock."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def _index(name: str, *columns: str, unique: bool = False, where: str = "") -> Index:
    """Of the rows in which its first column is set."""
    condition: Any = text(f"{columns[0]} IS NOT NULL{where}")
    return Index(
        f"poolmgr_requests_{name}",
        *columns,
        unique=unique,
        sqlite_where=condition,
        postgresql_where=condition,
    )


# Never changed once written: the id is a hash of the body.
terms = Table(
    "poolmgr_terms",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("body", Text, nullable=False),
)

# `store.records.Record` says what the columns mean.
requests = Table(
    "poolmgr_requests",
    metadata,
    Column("instance", _SERIAL, primary_key=True),
    Column("terms", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("lane", BigInteger),
    Column("due", Double, nullable=False),
    Column("params", Text, nullable=False),
    Column("run_control", Text),
    Column("request_key", Text),
    Column("parent", BigInteger),
    Column("series", Text),
    Column("instant", Double),
    Column("recovers", BigInteger),
    Column("ticket", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("retried", Integer, nullable=False),
    Column("server", Text),
    Column("assignment", Text),
    Column("worker", Text),
    Column("beat", Double),
    Column("verdict", Text),
    Column("message", Text),
    Column("progress", Text),
    Column("exit_code", Integer),
    Column("submitted", Double, nullable=False),
    Column("started", Double),
    Column("ended", Double),
    Index("poolmgr_requests_status", "status", "instance"),
    _index("lane", "lane", "due", "instance"),
    _index("key", "request_key", unique=True),
    _index("parent", "parent"),
    _index("series", "series", "instant", unique=True),
    _index("ended", "ended", where=" AND parent IS NULL"),
    sqlite_autoincrement=True,
)

agents = Table(
    "poolmgr_agents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("setup", Text, nullable=False),
    Column("life", Text),  # the worker that holds the name
    Column("beat", Double, nullable=False),
    Column("orders", Text, nullable=False),
    Column("closing", Boolean, nullable=False),
    Column("overload", Text),
    Column("trouble", Text),
    Column("announced", Text),
    Column("overload_announced", Double),
    Column("cpu", Double),
    Column("memory", Double),
)

series = Table(
    "poolmgr_series",
    metadata,
    Column("name", Text, primary_key=True),
    Column("schedule", Text, nullable=False),
    Column("stops_on_error", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("message", Text),
    Column("reached", Double, nullable=False),  # the latest instant that has been dealt with
    Column("latest", BigInteger),  # its latest request
)

skips = Table(
    "poolmgr_skips",
    metadata,
    Column("series", Text, primary_key=True),
    Column("earliest", Double, primary_key=True),
    Column("latest", Double, nullable=False),
    Column("instants", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
)

run_controls = Table(
    "poolmgr_run_controls",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("params", Text, nullable=False),
    Column("autopilot", Boolean),
    Column("frequency", Text),
)

# What distributors have to deliver. `store.errands.Errand` says what the columns mean.
errands = Table(
    "poolmgr_errands",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("created", Double, nullable=False),
    Column("due", Double, nullable=False),
    Column("server", Text),
    Column("instance", BigInteger),
    Column("family", BigInteger),
    Column("holder", Text),
    Column("message", Text),
    Index("poolmgr_errands_state", "state", "due"),
    Index("poolmgr_errands_instance", "instance"),
    sqlite_autoincrement=True,
)

# `autopilot.rules.State` says what the columns mean.
autopilot_rows = Table(
    "poolmgr_autopilot_rows",
    metadata,
    Column("autopilot", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("switch", Boolean),
    Column("since", Double),
    Column("tick", Double),
    Column("backlog", BigInteger),
    Column("decision", Text),
    Column("reason", Text),
    Column("latest", BigInteger),
)

daemons = Table(
    "poolmgr_daemons",
    metadata,
    Column("server", Text, primary_key=True),
    Column("cycles", BigInteger, nullable=False),
    Column("life", Text),
    Column("ended", Double),  # of the last cycle
    Column("program", Text),  # that it is in
)

daemon_log = Table(
    "poolmgr_daemon_log",
    metadata,
    Column("server", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("program", Text),
    Column("message", Text, nullable=False),
)

# Files that have been submitted, and that are still there.
arrivals = Table(
    "poolmgr_arrivals",
    metadata,
    Column("program", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("server", Text, primary_key=True),
)

timings = Table(
    "poolmgr_timings",
    metadata,
    Column("instance", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("statement", Text, nullable=False),
    Column("times", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
    Column("longest", Double, nullable=False),
    Index("poolmgr_timings_instance", "instance"),
)

# One row: what tells this scheduler from another, in an application's database.
identity = Table("poolmgr_identity", metadata, Column("id", Text, primary_key=True))
