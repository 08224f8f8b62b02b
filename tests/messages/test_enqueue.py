"""`poolmgr.enqueue`, in the transactions of each library that it takes."""

import asyncio
import contextlib
import sqlite3

import psycopg
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support.domains import verdict, wait_for

import poolmgr
from poolmgr.messages.leases import register
from poolmgr.messages.operating import StoredMessages
from poolmgr.messages.schema import SCHEMA, Database, State, metadata
from poolmgr.testing import Domain

DJANGO = """
    import sys, django, poolmgr
    from django.conf import settings
    from django.db import connection, transaction
    from sqlalchemy import make_url

    url = make_url(sys.argv[1])
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    if url.drivername != "sqlite":
        database |= {"ENGINE": "django.db.backends.postgresql", "USER": url.username, "HOST": url.host}
        database |= {"PORT": url.port, "PASSWORD": url.password}
    settings.configure(DATABASES={"default": database})
    django.setup()
    with transaction.atomic():
        poolmgr.enqueue(connection, "MAIL", "django-undone")
        transaction.set_rollback(True)
    for _ in range(30):  # The system server writes meanwhile.
        with transaction.atomic():
            poolmgr.enqueue(connection, "MAIL", "django")
"""


@pytest.fixture
def url(site, new_url):
    return new_url().replace("sqlite:///", f"sqlite:///{site.folder}/")


def connect(url):
    """The rows are of a kind that the application has chosen."""
    if not url.startswith("sqlite"):
        return psycopg.connect(url, row_factory=psycopg.rows.dict_row)
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    connection.row_factory = lambda cursor, row: dict(enumerate(row))
    return connection


def test_a_commit_leaves_a_message_and_a_rollback_none_whether_or_not_the_domain_runs(site, url, boot):
    with contextlib.closing(connect(url)) as connection:
        poolmgr.enqueue(connection, "MAIL", "undone")
        connection.rollback()
        number = poolmgr.enqueue(connection, "MAIL", "early", key="k")
        assert poolmgr.enqueue(connection, "MAIL", "repeat", key="k") == number
        poolmgr.enqueue(connection, "MAIL", "delayed", delay=3600)
        connection.commit()
        client = boot(site, 'mail CLOPT="-s MAIL"', "MAIL DURABLE=Y PRIO=70", f'DATABASE "{url}"')
        assert wait_for(lambda: site.journal("request")) == [f"early/{number}/1/70"]
        assert client.send("MAIL", "repeat", key="k") == number
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    for name, begin in (("core", engine.connect), ("orm", lambda: Session(engine))):
        with begin() as connection:
            poolmgr.enqueue(connection, "MAIL", f"{name}-undone")
            connection.rollback()
            poolmgr.enqueue(connection, "MAIL", name)
            connection.commit()
    engine.dispose()

    async def enqueue_async():
        engine = create_async_engine(
            url.replace("postgresql:", "postgresql+psycopg:").replace("sqlite:", "sqlite+aiosqlite:")
        )
        async with AsyncSession(engine) as session, session.begin():
            await session.run_sync(poolmgr.enqueue, "MAIL", "async")
        await engine.dispose()

    asyncio.run(enqueue_async())
    assert site.python(site.write("web.py", DJANGO), url).communicate() == ("", "")
    wait_for(lambda: site.journal().count("django") == 30)
    assert site.journal() == ["early", "core", "orm", "async", *["django"] * 30]
    if not url.startswith("sqlite"):
        with connect(url) as connection:
            number = poolmgr.enqueue(connection, "MAIL", "open", key="open")
            assert verdict(client.send, "MAIL", key="open") == ("TPEBLOCK", "not_run")
        assert client.send("MAIL", key="open") == number


def test_domains_that_share_a_database_have_their_own_messages(url):
    with contextlib.ExitStack() as stack:
        shop, bank = (
            stack.enter_context(contextlib.closing(StoredMessages(url, it))) for it in ("shop", "bank")
        )
        with stack.enter_context(contextlib.closing(Database(url))).writing() as transaction:
            for name in ("shop", "bank"):
                register(transaction, name)
        connection = stack.enter_context(contextlib.closing(connect(url)))
        with pytest.raises(poolmgr.Error, match="no domain named bnak"):
            poolmgr.enqueue(connection, "MAIL", domain="bnak")
        with pytest.raises(poolmgr.Error, match="give domain= one of bank, shop"):
            poolmgr.enqueue(connection, "MAIL")
        with pytest.raises(TypeError, match=r"not builtins\.str"):
            poolmgr.enqueue(url, "MAIL")
        number = poolmgr.enqueue(connection, "MAIL", domain="bank")
        connection.commit()
        assert [it["number"] for it in bank.oldest(None, list(State), 9)] == [number]
        assert shop.oldest(None, list(State), 9) == []
        with pytest.raises(poolmgr.Error, match="there is no message"):
            shop.delete([number], None, [])


@pytest.mark.filterwarnings("ignore:autogenerate skipping")
def test_the_migrations_give_the_tables_that_enqueue_would_create(url):
    with contextlib.closing(Database(url)) as database, database.reading() as transaction:
        context = MigrationContext.configure(
            transaction.connection, opts={"version_table": SCHEMA.version_table}
        )
        assert [
            it for it in compare_metadata(context, metadata) if "poolmgr_messages_line" not in str(it)
        ] == []


def test_a_test_s_domain_ignores_the_file_s_database(site):
    site.configure("lab", 'DATABASE "postgresql://nobody@127.0.0.1:1/none"', "MARK DURABLE=Y")
    with Domain(site.file) as domain, contextlib.closing(connect(domain.database)) as connection:
        assert domain.client.send("MARK", "sent") == 1 and poolmgr.enqueue(connection, "MARK", "queued") == 2
        connection.commit()
        wait_for(lambda: site.journal() == ["sent", "queued"])
