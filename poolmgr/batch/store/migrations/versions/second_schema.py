"""Add the tables for the outbox, autopilots, daemons and timings."""

import uuid

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

from poolmgr.store.columns import optional, required

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for column in optional(announced=Text, overload_announced=Double):
        op.add_column("poolmgr_agents", column)
    for column in optional(autopilot=Boolean, frequency=Text):
        op.add_column("poolmgr_run_controls", column)
    serial = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "poolmgr_errands",
        Column("id", serial, primary_key=True),
        *required(kind=Text, route=Text, body=Text, state=Text, attempts=Integer, created=Double, due=Double),
        *optional(server=Text, instance=BigInteger, family=BigInteger, holder=Text, message=Text),
        sqlite_autoincrement=True,
    )
    op.create_index("poolmgr_errands_state", "poolmgr_errands", ["state", "due"])
    op.create_index("poolmgr_errands_instance", "poolmgr_errands", ["instance"])
    op.create_table(
        "poolmgr_autopilot_rows",
        Column("autopilot", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        *optional(switch=Boolean, since=Double, tick=Double, backlog=BigInteger),
        *optional(decision=Text, reason=Text, latest=BigInteger),
    )
    op.create_table(
        "poolmgr_daemons",
        Column("server", Text, primary_key=True),
        *required(cycles=BigInteger),
        *optional(life=Text, ended=Double, program=Text),
    )
    op.create_table(
        "poolmgr_daemon_log",
        Column("server", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        *required(time=Double, message=Text),
        *optional(program=Text),
    )
    op.create_table(
        "poolmgr_arrivals",
        Column("program", Text, primary_key=True),
        Column("fingerprint", Text, primary_key=True),
        Column("server", Text, primary_key=True),
    )
    op.create_table(
        "poolmgr_timings",
        *required(instance=BigInteger, kind=Text, step=Text, statement=Text),
        *required(times=BigInteger, total=Double, longest=Double),
    )
    op.create_index("poolmgr_timings_instance", "poolmgr_timings", ["instance"])
    identity = op.create_table("poolmgr_identity", Column("id", Text, primary_key=True))
    op.bulk_insert(identity, [{"id": uuid.uuid4().hex}])
