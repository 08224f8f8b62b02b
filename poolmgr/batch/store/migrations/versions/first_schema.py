"""Create the tables for requests, agents, recurrences and run controls."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

from poolmgr.store.columns import optional, required

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "poolmgr_terms",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        *required(name=Text, owner=Text, body=Text),
    )
    op.create_table(
        "poolmgr_requests",
        Column("instance", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *required(terms=BigInteger, status=Text, due=Double, submitted=Double, params=Text),
        *required(ticket=Integer, attempt=Integer, retried=Integer),
        *optional(lane=BigInteger, run_control=Text, request_key=Text, parent=BigInteger),
        *optional(series=Text, instant=Double, recovers=BigInteger),
        *optional(server=Text, assignment=Text, worker=Text, beat=Double, started=Double, ended=Double),
        *optional(verdict=Text, message=Text, progress=Text, exit_code=Integer),
        sqlite_autoincrement=True,
    )
    op.create_index("poolmgr_requests_status", "poolmgr_requests", ["status", "instance"])
    for name, columns, unique, where in (
        ("lane", ["lane", "due", "instance"], False, text("lane IS NOT NULL")),
        ("key", ["request_key"], True, text("request_key IS NOT NULL")),
        ("parent", ["parent"], False, text("parent IS NOT NULL")),
        ("series", ["series", "instant"], True, text("series IS NOT NULL")),
        ("ended", ["ended"], False, text("ended IS NOT NULL AND parent IS NULL")),
    ):
        op.create_index(
            f"poolmgr_requests_{name}",
            "poolmgr_requests",
            columns,
            unique=unique,
            sqlite_where=where,
            postgresql_where=where,
        )
    op.create_table(
        "poolmgr_agents",
        Column("name", Text, primary_key=True),
        *required(setup=Text, beat=Double, orders=Text, closing=Boolean),
        *optional(life=Text, overload=Text, trouble=Text, cpu=Double, memory=Double),
    )
    op.create_table(
        "poolmgr_series",
        Column("name", Text, primary_key=True),
        *required(schedule=Text, stops_on_error=Boolean, state=Text, reached=Double),
        *optional(message=Text, latest=BigInteger),
    )
    op.create_table(
        "poolmgr_skips",
        Column("series", Text, primary_key=True),
        Column("earliest", Double, primary_key=True),
        *required(latest=Double, instants=BigInteger, reason=Text),
    )
    op.create_table(
        "poolmgr_run_controls",
        Column("owner", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        *required(params=Text),
    )
