"""Text that a database cannot hold, and errors that waiting cannot cure."""

import contextlib
import re
import sqlite3

import psycopg
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, insert, select, text
from support.app_database import AppDatabase
from support.batch_domain import BatchDomain
from support.batch_store import BatchStore

from poolmgr import Error
from poolmgr.batch import Scheduler
from poolmgr.batch.store import schema
from poolmgr.batch.store.database import Database
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import retry_while_unavailable
from poolmgr.store.postgresql import _CODECS, can_store

NON_ASCII = "é€Ж日😀"


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True, client_encoding="utf8") as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.mark.parametrize("encoding", ["sqlite", "UTF8", "LATIN1", "SQL_ASCII", "WIN1252", "KOI8R", "EUC_JP"])
def test_any_text_comes_back_as_it_was_stored(request, tmp_path, encoding):
    on_sqlite = encoding == "sqlite"
    url = f"sqlite:///{tmp_path}/db" if on_sqlite else request.getfixturevalue("postgresql").create(encoding)
    pieces = st.sampled_from([*NON_ASCII, *"\0\ud800\udc80\x1a\x81¥\\", "\x1a0020ac"]) | st.characters()

    @settings(derandomize=True, deadline=None, max_examples=40, database=None)
    @given(st.lists(pieces).map("".join))
    @example("\N{CENT SIGN}\N{WAVE DASH}")  # Python's EUC_JP has these, and PostgreSQL's does not.
    def check(value):
        with database.locked_transaction() as transaction:
            transaction.execute(delete(schema.identity))
            transaction.execute(insert(schema.identity), {"id": value})
            assert transaction.execute(select(schema.identity).filter_by(id=value)).scalar_one() == value

    with contextlib.closing(Database(url)) as database:
        check()


@pytest.mark.parametrize("encoding", ["EUC_JP", "EUC_KR", "EUC_JIS_2004"])
def test_every_character_comes_back_where_python_and_postgresql_disagree(postgresql, encoding):
    value = "".join(map(chr, range(0x10000)))
    with (
        contextlib.closing(Database(postgresql.create(encoding))) as database,
        database.locked_transaction() as transaction,
    ):
        transaction.execute(insert(schema.run_controls), {"owner": "日", "name": "all", "params": value})
        stored = transaction.execute(select(schema.run_controls.c.params)).scalar_one()
        raw_owner = transaction.execute(text("SELECT owner FROM poolmgr_run_controls")).scalar_one()
    assert [pair for pair in zip(value, stored, strict=True) if pair[0] != pair[1]] == []
    assert raw_owner == "日"


def test_postgresql_keeps_every_unescaped_character_in_every_encoding(postgresql):
    everything = "".join(map(chr, range(1, 0x110000)))
    with psycopg.connect(postgresql.url("postgres")) as connection:
        # The encodings above 34 are for clients only.
        rows = connection.execute("SELECT pg_encoding_to_char(n) FROM generate_series(1, 34) n")
        # MULE_INTERNAL has no conversion to UTF-8, so poolmgr cannot connect to such a database.
        for encoding in {name for (name,) in rows} - {"UTF8", "MULE_INTERNAL"}:
            codec = _CODECS.get(encoding, encoding.replace("WIN", "cp"))
            known = everything.encode(codec, "ignore").decode(codec, "ignore")
            kept = "".join(character for character in known if can_store(encoding, character))
            query = "SELECT convert_from(convert_to(%s, %s), %s) = %s"
            assert len(kept) >= 127, encoding
            assert connection.execute(query, (kept, encoding, encoding, kept)).fetchone()[0], encoding


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_run_works_in_databases_that_are_not_utf8(postgresql, tmp_path, encoding):
    url, app_db = (
        postgresql.create(encoding),
        AppDatabase(postgresql.create(encoding) + "?client_encoding=utf8"),
    )
    app_db.fill(3)
    with contextlib.closing(BatchStore(tmp_path, url)) as store, contextlib.closing(app_db):
        scheduler = store.define(
            f"application_database: {app_db.url.partition('?')[0]}\ntable_prefix: PS_\n"
            f"processes: {{P: {{temp_tables: SAL_TAO, description: {NON_ASCII}}}}}",
            "A",
        )
        assert "built ps_sal_tao1" in store.say("tables", "build")
        scheduler.save_run_control(NON_ASCII, {"unit": NON_ASCII}, user=NON_ASCII)
        run = store.launch("P", user=NON_ASCII, run_control=NON_ASCII, key=NON_ASCII)
        assert run.db.once(NON_ASCII, lambda: NON_ASCII) == NON_ASCII and run.db.claim("staff") == 3
        assert run.db.execute("SELECT unit || 'é' FROM staff WHERE id = 1").scalar() == "U1é"
        run.warn(NON_ASCII)
        request = store.finish(run)
        assert (request.status, request.message) == ("Success With Warning", NON_ASCII)
        assert (request.user, request.params) == (NON_ASCII, {"unit": NON_ASCII})
        assert scheduler.submit("P", user=NON_ASCII, key=NON_ASCII) == run.instance
        assert [it.instance for it in scheduler.requests(user=NON_ASCII)] == [run.instance]
        # What the database can hold is stored as it is, where other programs can read it.
        assert execute(url, "SELECT message LIKE 'é%' FROM poolmgr_requests") == [(True,)]


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("SELECT 1 / 0", DatabaseRefused),
        ("SELECT * FROM absent", DatabaseRefused),
        ("INSERT INTO poolmgr_identity VALUES (NULL)", DatabaseRefused),
        (
            "INSERT INTO poolmgr_identity SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n",
            DatabaseRefused,
        ),
        ("SET LOCAL ROLE pg_monitor; SELECT * FROM poolmgr_requests", DatabaseRefused),
        ("SET TRANSACTION READ ONLY; DELETE FROM poolmgr_requests", DatabaseRefused),
        ("SET LOCAL statement_timeout = 1; SELECT pg_sleep(30)", Unavailable),
        ("SELECT pg_terminate_backend(pg_backend_pid())", Unavailable),
        ("DO $$ BEGIN RAISE disk_full; END $$", Unavailable),
        ("DO $$ BEGIN RAISE deadlock_detected; END $$", Unavailable),
    ],
)
def test_which_of_postgresql_s_errors_are_permanent(postgresql, statement, kind):
    with contextlib.closing(Database(postgresql.url("postgres"))) as database:
        with pytest.raises(Unavailable) as caught, database.locked_transaction() as transaction:
            transaction.execute(text(statement.replace("::", r"\:\:")))
        assert type(caught.value) is kind


def test_which_failures_to_connect_are_permanent(postgresql, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 99)
    for url, kind in [
        (postgresql.url("absent"), DatabaseRefused),
        (postgresql.url("postgres").replace("@", "2@"), DatabaseRefused),
        (f"postgresql:///db?host={tmp_path}", Unavailable),
        (f"sqlite:///{tmp_path}/notes.txt", DatabaseRefused),
        (f"sqlite:///{tmp_path}/no/folder.db", DatabaseRefused),
    ]:
        with pytest.raises(Unavailable) as caught, Database(url).reading():
            pass
        assert type(caught.value) is kind, url


def test_only_a_lasting_refusal_ends_the_waiting(monkeypatch):
    def failing(*errors):
        left = list(errors)

        def action():
            if left:
                raise left.pop(0)
            return "done"

        return action

    assert retry_while_unavailable(failing(DatabaseRefused("for a moment"))) == "done"
    monkeypatch.setattr("poolmgr.store.database._REFUSAL_TIMEOUT", 0)
    assert retry_while_unavailable(failing(Unavailable("down"), Unavailable("down"))) == "done"
    with pytest.raises(DatabaseRefused):
        retry_while_unavailable(failing(Unavailable("down"), DatabaseRefused("for good")))


def test_neither_a_euro_sign_nor_a_lost_privilege_hangs_a_shutdown(postgresql, site):
    url = postgresql.create("LATIN1")
    execute(url, "CREATE ROLE clerk LOGIN PASSWORD 'pen'", "GRANT ALL ON SCHEMA public TO clerk")
    site.write(
        "money.py",
        "from poolmgr.store import database\n"
        "database._REFUSAL_TIMEOUT = 0.2  # The runner gives up sooner.\n"
        "def fail(run):\n    run.progress('€')\n    raise ValueError('5 € \\0 \\udc80')",
    )
    definitions = (
        "processes: {EURO: {run: 'money:fail'}, GATED: {run: 'sample_processes:gated'}}\nagents: {A: {}}"
    )
    domain = BatchDomain(site, definitions, f"postgresql://clerk:pen@{url.partition('@')[2]}")
    with domain.boot(pool="MIN=1 MAX=1").scheduler:
        assert domain.run("EURO").message == r"ValueError: 5 € \x00 \udc80"
        instance = domain.start()
    execute(url, "REVOKE UPDATE ON poolmgr_requests FROM clerk")
    site.write(f"gate-{instance}")
    site.run("shutdown")
    logs = "".join(path.read_text() for path in site.folder.glob(".poolmgr/**/*.log"))
    assert re.search(
        "warning database_refused: .*permission denied for table poolmgr_requests; giving up", logs
    )


def test_an_old_sqlite_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    (tmp_path / "batch.yaml").write_text("")
    with pytest.raises(Error, match=r"needs SQLite 3\.35 or later, and this Python has 3\.34\.1"):
        Scheduler(tmp_path / "batch.yaml").requests()
    assert not (tmp_path / "batch.db").exists()
