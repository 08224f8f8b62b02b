"""An upgrade that migrates the scheduler's database."""

import contextlib
import shutil
import sqlite3

import pytest
from sqlalchemy import text
from support.batch_domain import BatchDomain
from support.batch_store import BatchStore
from support.domains import alive, wait_for
from support.versions import EditableCopy, replace_in

from poolmgr import Error
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.store import agents
from poolmgr.batch.store.database import Database

SCHEMA = Database.schema
NEXT = SCHEMA.version + 1
MIGRATION = f"""
from alembic import op
revision, down_revision = "{NEXT}", "{SCHEMA.version}"
def upgrade():
    op.execute("CREATE TABLE poolmgr_next (body text)")
"""
DEFINITIONS = 'processes: {GATED: {run: "sample_processes:gated"}}\nagents: {A: {max_concurrent: 1}}'


def test_nothing_migrates_a_database_under_a_live_agent(tmp_path, new_database):
    migrations = shutil.copytree(SCHEMA.migrations, tmp_path / "migrations")
    (migrations / "versions/next.py").write_text(MIGRATION)

    class Newer(Database):
        schema = SCHEMA._replace(version=NEXT, migrations=migrations)

    here = ProcessIdentity.this()
    dead = here._replace(process=here.process._replace(started=0))
    remote = here._replace(host="north", machine="another")
    with contextlib.closing(BatchStore(tmp_path, new_database())) as store:
        store.define("", "A")

        def migrate(holder, silent_for):
            with store.database.locked_transaction() as transaction:
                transaction.execute(
                    text(f"UPDATE {SCHEMA.version_table} SET version_num = '{SCHEMA.version}'")
                )
                agents.write(transaction, "A", life=holder.encode(), beat=transaction.now - silent_for)
            with (
                contextlib.closing(Newer(store.definitions.storage.database)) as newer,
                newer.locked_transaction() as transaction,
            ):
                assert newer.check_version(transaction.execute) == NEXT
                transaction.execute(text("DROP TABLE poolmgr_next"))

        for holder, silent_for in (here, 0), (here, 10**6), (remote, 0):
            with pytest.raises(
                Error, match=f"older one still uses it: the agent A, pid .* on {holder.host}; run"
            ):
                migrate(holder, silent_for)
        migrate(dead, 0)
        migrate(remote, 10**6)


def add_migration(copy):
    copy.set_version("9.0")
    (copy.package / "batch/store/migrations/versions/next.py").write_text(MIGRATION)
    replace_in(
        copy.package / "batch/store/database.py", f'"poolmgr", {SCHEMA.version},', f'"poolmgr", {NEXT},'
    )


def stored(site, query):
    with contextlib.closing(sqlite3.connect(site.folder / "batch.db")) as database:
        return [value for (value,) in database.execute(query)]


def version(site):
    return int(*stored(site, f"SELECT version_num FROM {SCHEMA.version_table}"))


@pytest.mark.soak
def test_batch_servers_finish_their_runs_and_stop_before_the_migration(site):
    copy, domain = EditableCopy(site), BatchDomain(site, DEFINITIONS)
    with domain.boot(pool="MIN=1 MAX=1").scheduler as scheduler:
        running, waiting, old = domain.start(), scheduler.submit("GATED"), site.pids()
    add_migration(copy)
    upgrade = site.start("upgrade")
    wait_for(lambda: len(site.events("upgrade")) == 2)
    assert "the batch servers finish their runs and stop" in site.events("upgrade")[1]["message"]
    wait_for(lambda: stored(site, "SELECT closing FROM poolmgr_agents") == [1])
    assert version(site) == SCHEMA.version and site.pids() == old
    site.write(f"gate-{running}")
    assert upgrade.wait(60) == 0, upgrade.communicate()
    assert version(site) == NEXT and not any(map(alive, old))
    site.write(f"gate-{waiting}")
    wait_for(lambda: stored(site, "SELECT status FROM poolmgr_requests") == ["Success"] * 2)
    assert (domain.starts(running), domain.starts(waiting), len(site.events("ready"))) == (1, 1, 4)


@pytest.mark.soak
def test_batch_servers_wait_for_an_older_agent_elsewhere_and_return_after_a_rollback(site):
    copy, domain = EditableCopy(site), BatchDomain(site, DEFINITIONS)
    with domain.boot(pool="MIN=1 MAX=1").scheduler:
        stuck = domain.start()
    add_migration(copy)
    assert "an older one still uses it: the agent A" in site.run("job", "list", status=1).stderr

    copy.append("supervisor/requests/path.py", "RequestPath.begin = lambda *_: exit('a late fault')")
    result = site.run("upgrade", "-w", "0.5", status=1)
    assert "a late fault" in result.stderr and "killed poolmgr.batch.runner" in result.stdout
    assert len(site.settled(2)) == 2 and version(site) == SCHEMA.version and domain.starts(stuck) == 1
    copy.restore("supervisor/requests/path.py")

    def set_other_agent(life):
        with contextlib.closing(sqlite3.connect(site.folder / "batch.db")) as database, database:
            row = "('B', '{}', ?, 1e12, 'run', 0)"
            database.execute(
                f"REPLACE INTO poolmgr_agents (name, setup, life, beat, orders, closing) VALUES {row}", [life]
            )

    set_other_agent(ProcessIdentity.this().encode())
    errors = site.run("upgrade", status=1).stderr
    assert "the batch servers cannot start" in errors and "the agent B" in errors
    assert (site.status()["version"], version(site)) == ("9.0", SCHEMA.version)
    set_other_agent(None)
    assert "started poolmgr.batch.agent" in site.run("upgrade").stdout and version(site) == NEXT


@pytest.mark.soak
def test_without_a_migration_batch_servers_are_replaced_like_any_other(site):
    copy, domain = EditableCopy(site), BatchDomain(site, DEFINITIONS)
    with domain.boot().scheduler:
        running, old = domain.start(), site.pids()
        copy.set_version("9.0")
        upgrade = site.start("upgrade")
        wait_for(lambda: site.servers(state="draining", service="an earlier request"))
        assert domain.end(running).status == "Success"
        assert upgrade.wait(60) == 0 and "stopped" not in upgrade.stdout.read()
        assert not any(map(alive, old)) and domain.run("GATED").status == "Success"
