"""Create the tables of durable messages."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

from poolmgr.store.columns import optional, required

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "poolmgr_messages",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *required(domain=Text, service=Text, state=Text, created=Double, due=Double),
        *required(attempts=Integer, claims=Integer, size=Integer),
        *optional(priority=Integer, holder=Text, key=LargeBinary, corrid=LargeBinary, error=Text),
        *required(options=LargeBinary, payload=LargeBinary),
        sqlite_autoincrement=True,
    )
    in_line = ["domain", "state", "service", text("priority DESC"), "number"]
    op.create_index("poolmgr_messages_line", "poolmgr_messages", in_line)  # type: ignore[arg-type]
    op.create_index("poolmgr_messages_due", "poolmgr_messages", ["domain", "state", "due"])
    op.create_index(
        "poolmgr_messages_key",
        "poolmgr_messages",
        ["domain", "service", "key"],
        unique=True,
        sqlite_where=text("key IS NOT NULL"),
        postgresql_where=text("key IS NOT NULL"),
    )
    op.create_index(
        "poolmgr_messages_corrid",
        "poolmgr_messages",
        ["domain", "service", "corrid"],
        sqlite_where=text("corrid IS NOT NULL"),
        postgresql_where=text("corrid IS NOT NULL"),
    )
    op.create_table(
        "poolmgr_message_counts",
        *(Column(name, Text, primary_key=True) for name in ("domain", "service", "state")),
        *required(messages=BigInteger, bytes=BigInteger),
    )
    op.create_table(
        "poolmgr_message_domains", Column("domain", Text, primary_key=True), *required(is_full=Boolean)
    )
    op.create_table(
        "poolmgr_message_holders",
        Column("holder", Text, primary_key=True),
        *required(domain=Text, place=Text, until=Double),
    )
