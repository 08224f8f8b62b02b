"""The tables of durable messages, as the latest migration leaves them."""

from enum import StrEnum
from pathlib import Path

import msgpack
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from poolmgr.store.backend import Schema
from poolmgr.store.columns import optional, required
from poolmgr.store.database import Store
from poolmgr.wire.codec import Header
from poolmgr.wire.headers import RouteValue

SCHEMA = Schema("poolmgr_messages", 1, Path(__file__).with_name("migrations"), pipes_suffix="listeners")
NO_DOMAIN = ""  # of a message that was enqueued before any domain had used the database
ROW_SIZE = 200  # bytes that a message counts for, beside its data


class State(StrEnum):
    NEW = "new"  # `enqueue` has written it, and the system server has yet to count it
    DELAYED = "delayed"
    WAITING = "waiting"
    RUNNING = "running"  # claimed by `holder`
    DEAD = "dead"
    DONE = "done"  # only its key is left, until `due`


class Database(Store):
    schema = SCHEMA


metadata = MetaData()
messages = Table(
    "poolmgr_messages",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    *required(domain=Text, service=Text, state=Text, created=Double, due=Double),
    *required(attempts=Integer, claims=Integer, size=Integer),  # `claims` counts those given back too
    *optional(priority=Integer, holder=Text, key=LargeBinary, corrid=LargeBinary, error=Text),
    *required(options=LargeBinary, payload=LargeBinary),
    Index("poolmgr_messages_line", "domain", "state", "service", text("priority DESC"), "number"),
    Index("poolmgr_messages_due", "domain", "state", "due"),
    Index(
        "poolmgr_messages_key",
        *("domain", "service", "key"),
        unique=True,
        sqlite_where=text("key IS NOT NULL"),
        postgresql_where=text("key IS NOT NULL"),
    ),
    Index(
        "poolmgr_messages_corrid",
        *("domain", "service", "corrid"),
        sqlite_where=text("corrid IS NOT NULL"),
        postgresql_where=text("corrid IS NOT NULL"),
    ),
    sqlite_autoincrement=True,
)
# Counting a million rows takes too long, so each transaction keeps these totals up.
counts = Table(
    "poolmgr_message_counts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("domain", "service", "state")),
    *required(messages=BigInteger, bytes=BigInteger),
)
domains = Table(
    "poolmgr_message_domains", metadata, Column("domain", Text, primary_key=True), *required(is_full=Boolean)
)
# A holder is one boot of a domain. Its claims end when its lease does, or when another boots in its place.
holders = Table(
    "poolmgr_message_holders",
    metadata,
    Column("holder", Text, primary_key=True),
    *required(domain=Text, place=Text, until=Double),
)


def pack_options(route: RouteValue, headers: Header) -> bytes:
    return msgpack.packb((route, headers))


def unpack_options(options: bytes) -> tuple[RouteValue, Header]:
    route, headers, *_ = msgpack.unpackb(options)
    return route, headers
