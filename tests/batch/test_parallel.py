"""Temporary tables, claims and steps, on SQLite and PostgreSQL."""

import pytest
from sqlalchemy.exc import IntegrityError
from support.app_database import AppDatabase
from support.batch_domain import BatchDomain
from support.batch_store import GONE

from poolmgr import Error
from poolmgr.batch import Scheduler, Status
from poolmgr.batch.execution.run_state import AlreadyCommitted
from poolmgr.batch.parallel import metasql
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.records import Records

DEFINITIONS = """
table_prefix: PS_
online_instances: 2
processes:
  RAISE: {temp_tables: SAL_TAO, instances: 3, retries: 1}
  STRICT: {temp_tables: SAL_TAO, when_busy: abort, restartable: no}
  PLAIN: {retries: 1}
  SPLIT: {partitions: 3, max_concurrent: 2}
agents: {A: {max_concurrent: 9}}
"""
STAGE = """INSERT INTO %Table(SAL_TAO) SELECT %ProcessInstance, id, salary FROM staff
           WHERE process_instance = %ProcessInstance"""


@pytest.fixture
def shop(store, app_db):
    app_db.fill(20)
    store.define(f"application_database: {app_db.url}{DEFINITIONS}", "A")
    store.say("tables", "build")
    return store


def stamps(app_db):
    return dict(app_db.execute("SELECT process_instance, count(*) FROM staff GROUP BY 1"))


def holders(store):
    return {
        it["copy"]: it["instance"] for it in store.say("tables", "list", "--json") if it["state"] == "held"
    }


def test_copies_are_numbered_from_one_with_the_online_ones_first(shop, app_db):
    listed = shop.say("tables", "list", "--json")
    assert [(it["copy"], it["for"], it["state"]) for it in listed] == [
        (number + 1, owner, "free")
        for number, owner in enumerate(["online"] * 2 + ["RAISE"] * 3 + ["STRICT"])
    ]
    assert app_db.execute(
        "INSERT INTO PS_SAL_TAO6 (process_instance, id) VALUES (1, 1)", "SELECT sal FROM PS_SAL_TAO6"
    ) == [(7,)]
    with pytest.raises(IntegrityError):
        app_db.execute("INSERT INTO PS_SAL_TAO6 VALUES (1, 1, 8)")
    assert "has its 6 copies already" in shop.say("tables", "build")


def test_building_afresh_follows_a_change_of_columns_and_spares_a_held_copy(shop, app_db):
    run = shop.launch("STRICT")
    run.db.commit()
    app_db.execute("ALTER TABLE PS_SAL_TAO ADD COLUMN bonus integer")
    assert "has other columns" in shop.say("tables", "build", status=1)
    assert "6 is in use" in shop.say("tables", "build", "--afresh")
    assert app_db.execute("SELECT bonus FROM PS_SAL_TAO5") == []


@pytest.mark.parametrize(
    ("columns", "refusal"),
    [
        ("id integer", "has no column process_instance"),
        ("process_instance integer, id integer PRIMARY KEY", "must include"),
    ],
)
def test_a_temporary_table_has_the_instance_in_its_key(shop, app_db, columns, refusal):
    app_db.execute("DROP TABLE PS_SAL_TAO", f"CREATE TABLE PS_SAL_TAO ({columns})")
    assert refusal in shop.say("tables", "build", status=1)


def test_a_run_works_on_its_own_copy_which_is_emptied_at_its_end(shop, app_db):
    app_db.execute("INSERT INTO PS_SAL_TAO6 VALUES (99, 1, 1)")
    run = shop.launch("STRICT")
    assert run.db.table("sal_tao").upper() == "PS_SAL_TAO6"
    assert run.db.claim("STAFF", limit=5) == 5
    run.db.execute(STAGE)
    run.db.execute("UPDATE %Table(SAL_TAO) SET sal = sal * :factor", factor=10)
    run.db.commit()
    assert app_db.execute("SELECT process_instance, count(*), max(sal) FROM PS_SAL_TAO6 GROUP BY 1") == [
        (run.instance, 5, 1000)
    ]
    assert holders(shop) == {6: run.instance}
    assert shop.finish(run).status == "Success"
    assert app_db.execute("SELECT * FROM PS_SAL_TAO6") == [] and holders(shop) == {}


def test_claimed_rows_are_left_alone_until_they_are_released(shop, app_db):
    first, second = shop.launch("RAISE"), shop.launch("RAISE")
    assert first.db.claim("staff", "unit = :unit", {"unit": "U1"}) == 3
    first.db.commit()
    assert second.db.claim("staff") == 17 and second.db.release("staff") == 17
    shop.finish(second)
    shop.finish(first)
    assert shop.launch("RAISE").db and stamps(app_db) == {first.instance: 3, 0: 17}


def test_when_all_copies_are_busy_a_run_shares_or_aborts(shop, app_db, capsys):
    runs = [shop.launch("RAISE") for _ in range(5)]
    assert [run.db.table("SAL_TAO").upper()[-1] for run in runs] == list("345OO")
    assert "shares the base" in capsys.readouterr().out
    for run in runs[3:]:
        run.db.claim("staff", limit=2)
        run.db.execute(STAGE)
        run.db.commit()
    shop.finish(runs[3])
    assert app_db.execute("SELECT process_instance FROM PS_SAL_TAO") == [(runs[4].instance,)] * 2
    assert shop.launch("STRICT").db
    with pytest.raises(Error, match="when_busy: abort"):
        shop.launch("STRICT").db.commit()


def test_a_retry_has_its_copy_and_its_claims_and_skips_committed_steps(shop, app_db):
    calls = []

    def attempt(run, last):
        claimed = run.db.once("claim", lambda: calls.append("claim") or run.db.claim("staff", limit=4))
        run.db.once("stage", lambda: calls.append("stage") or run.db.execute(STAGE).rowcount)
        run.db.once("apply", last, run)
        return claimed

    def apply(run):
        run.db.execute("UPDATE staff SET salary = salary + 1 WHERE id IN (SELECT id FROM %Table(SAL_TAO))")

    first = shop.launch("RAISE")
    with pytest.raises(ZeroDivisionError):
        attempt(first, lambda run: apply(run) or 1 / 0)
    shop.finish(first, Status.ERROR)
    assert shop.started() == [first.instance] and shop.launch("RAISE").db.table("SAL_TAO")[-1] == "4"
    again = shop.begin(first.instance)
    assert attempt(again, apply) == 4 and calls == ["claim", "stage"]
    assert shop.finish(again).status == "Success"
    assert app_db.execute("SELECT salary, count(*) FROM staff GROUP BY 1 ORDER BY 1") == [(100, 16), (101, 4)]


def test_work_that_was_committed_just_before_a_crash_is_not_done_again(shop, app_db):
    run = shop.launch("PLAIN")
    run.db.execute("UPDATE staff SET salary = salary + 1")
    shop.state_of(run).end(Result(Status.SUCCESS_WITH_WARNING, "late"))
    shop.end(run.instance, Status.ERROR)
    shop.started()
    with pytest.raises(AlreadyCommitted) as done:
        shop.state_of(shop.begin(run.instance)).begin(2)
    assert done.value.result[:2] == ("Success With Warning", "late")


def test_an_attempt_that_has_been_replaced_cannot_commit(shop, app_db):
    stale = shop.launch("RAISE")
    stale.db.commit()
    shop.end(stale.instance, Status.ERROR)
    shop.started()
    shop.begin(stale.instance).db.commit()
    stale.db.execute("UPDATE staff SET salary = 0")
    assert "a later attempt's" in shop.state_of(stale).end(Result(Status.SUCCESS)).message
    assert app_db.execute("SELECT min(salary) FROM staff") == [(100,)]


@pytest.mark.parametrize("way", ["unrestartable", "died", "cancel", "delete", "free"])
def test_what_cannot_resume_gives_back_its_copy_and_its_claims(shop, app_db, way):
    instance = shop.scheduler.submit("STRICT" if way in ("unrestartable", "died") else "RAISE")
    shop.cycle(worker=GONE)
    run = shop.begin(instance)
    run.db.once("claim", run.db.claim, "staff")
    if way == "unrestartable":
        shop.finish(run, Status.ERROR)
        assert stamps(app_db) == {0: 20}
    elif way in ("died", "cancel"):
        assert way == "died" or shop.scheduler.cancel(instance)
        shop.cycle()
    else:
        assert "is running" in shop.say("tables", "free", instance, status=1)
        shop.finish(run, Status.NOT_SUCCESSFUL)
        assert holders(shop) == {3: instance}
        shop.say(*(["job", "delete"] if way == "delete" else ["tables", "free"]), instance)
    assert shop.launch("STRICT").db.claim("staff") == 20


def test_a_stalled_attempt_cannot_begin_after_the_next_has_ended(shop, app_db):
    stale = shop.launch("PLAIN")
    shop.end(stale.instance, Status.ERROR)
    shop.started()
    shop.finish(shop.begin(stale.instance))
    with pytest.raises(Error, match="given to a later attempt"):
        stale.db.commit()


def test_a_failed_partition_of_a_cancelled_job_keeps_nothing(shop, app_db):
    job = shop.scheduler.submit("SPLIT")
    run = shop.begin(shop.started()[0])
    run.db.once("claim", run.db.claim, "staff")
    shop.finish(run, Status.ERROR)
    shop.scheduler.cancel(job)
    with shop.database.locked_transaction() as transaction:
        records = Records(transaction)
        lifecycle.end(records, records.get(run.instance + 1), Status.CANCELLED, None)
    assert shop.statuses(job) == ["Cancelled"] and shop.launch("PLAIN").db.claim("staff") == 20


def test_a_failure_commits_nothing_and_a_session_leaves_nothing(shop, app_db):
    for _ in range(2):
        run = shop.launch("PLAIN")
        run.db.execute("CREATE TEMP TABLE scratch (a integer)")
        run.db.commit()
        run.db.execute("UPDATE staff SET salary = 0")
        shop.finish(run, Status.NOT_SUCCESSFUL)
    assert app_db.execute("SELECT min(salary) FROM staff") == [(100,)]


def test_holdings_that_cannot_be_freed_hold_up_no_other_run(shop, app_db, capsys):
    app_db.execute(
        "CREATE TABLE odd (id integer PRIMARY KEY, process_instance bigint)", "INSERT INTO odd VALUES (1, 0)"
    )
    run = shop.launch("RAISE")
    run.db.once("claim", run.db.claim, "odd")
    shop.finish(run, Status.NOT_SUCCESSFUL)
    app_db.execute("INSERT INTO odd VALUES (2, 0)", "CREATE UNIQUE INDEX one_free ON odd (process_instance)")
    shop.scheduler.delete(run.instance)
    assert (
        shop.launch("RAISE").db.table("SAL_TAO")[-1] == "4" and "cannot yet free" in capsys.readouterr().out
    )


def test_another_scheduler_leaves_these_holdings_alone(shop, app_db, tmp_path):
    run = shop.launch("RAISE")
    run.db.once("claim", run.db.claim, "staff")
    (tmp_path / "batch.yaml").write_text(
        f"application_database: {app_db.url}\nprocesses: {{P: {{command: ls}}}}"
    )
    with Scheduler(tmp_path / "batch.yaml") as other, other.online("P") as online:
        assert online.db.claim("staff") == 0


def test_a_table_that_only_has_a_copys_name_is_never_emptied(store, app_db):
    app_db.fill(1)
    app_db.execute("CREATE TABLE PS_SAL_TAO3 (precious text)", "INSERT INTO PS_SAL_TAO3 VALUES ('x')")
    store.define(f"application_database: {app_db.url}{DEFINITIONS}", "A")
    assert "is not an empty copy" in store.say("tables", "build", "--afresh", status=1)
    with pytest.raises(Error, match="has not been built"):
        store.launch("RAISE").db.commit()
    assert app_db.execute("SELECT * FROM PS_SAL_TAO3") == [("x",)]


def test_reading_and_referring_to_rows_keep_no_other_run_from_them(shop, app_db):
    reader = shop.launch("PLAIN")
    reader.db.execute("-- all\nWITH everyone AS (SELECT * FROM staff) SELECT count(*) FROM everyone")
    if app_db.url.startswith("postgresql"):
        reader.db.execute("SELECT * FROM staff FOR KEY SHARE")  # as a foreign key to them would
    assert shop.launch("PLAIN").db.claim("staff", limit=99) == 20


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_step_that_has_not_run_is_not_recorded_as_done(shop):
    async def work():
        pass

    with pytest.raises(Error, match="plain function"):
        shop.launch("PLAIN").db.once("work", work)


def test_a_steps_name_is_its_own_and_its_result_is_not_bent(shop):
    db = shop.launch("PLAIN").db
    assert db.once("batch", lambda: db.execute("UPDATE staff SET salary = :n", {"n": 1})) is None
    with pytest.raises(Error, match="put a number in its name"):
        db.once("batch", int)
    with pytest.raises(Error, match="has no set"):
        db.once("other", set)
    assert db.execute("UPDATE staff SET salary = :n", []).rowcount == 0


def test_online_runs_have_their_own_copies_and_their_own_instances(shop, app_db):
    online = shop.scheduler.online
    with online("STRICT") as first:
        first.db.claim("staff", limit=3)
        first.db.commit()
        with pytest.raises(KeyError), online("STRICT") as second:
            assert [run.db.table("SAL_TAO")[-1] for run in (first, second)] == ["1", "2"]
            with pytest.raises(Error, match="when_busy"), online("STRICT"):
                pass
            assert second.db.once("claim", second.db.claim, "staff") == 17
            raise KeyError
    with online("STRICT") as third:
        assert 0 > first.instance > second.instance > third.instance
    assert stamps(app_db) == {first.instance: 3, 0: 17} and holders(shop) == {}


@pytest.mark.parametrize("column", ["id", "unit"])
def test_one_submit_fans_out_into_partitions_that_share_out_the_rows(shop, app_db, column):
    job, claimed = shop.scheduler.submit("SPLIT", {"unit": "US01"}), {}
    for width in (2, 1):
        runs = list(map(shop.begin, shop.started()))
        assert len(runs) == width
        for run in runs:
            assert (run.job, run.partitions, run.params) == (job, 3, {"unit": "US01"})
            claimed[run.partition] = run.db.claim("staff", partition_by=column)
            shop.finish(run)
    assert sorted(claimed) == [1, 2, 3] and sum(claimed.values()) == 20 > max(claimed.values())
    assert (
        app_db.execute(f"SELECT 1 FROM staff GROUP BY {column} HAVING count(DISTINCT process_instance) > 1")
        == []
    )
    assert shop.statuses(job) == ["Success"]
    assert len(shop.say("job", "submit", "RAISE", "--partitions", 5, "--json")["items"]) == 5


def test_names_are_quoted_and_values_are_bound(shop, app_db):
    name, value = 'odd "t": %s; --', "x'; DROP TABLE staff; -- :unit %Table(X)"
    run = shop.launch("RAISE")
    run.db.execute("""CREATE TABLE "odd ""t"": %s; --" ("a key" text PRIMARY KEY, "Who" bigint DEFAULT 0)""")
    run.db.execute(
        """INSERT INTO "odd ""t"": %s; --" ("a key") VALUES (:key)""", [{"key": value}, {"key": "b"}]
    )
    assert run.db.claim(name, '"a key" = :key', {"key": value}, column="who") == 1
    assert run.db.release(name) == 1
    assert run.db.execute("SELECT '%ProcessInstance :x', 7 % 4, 1 -%ProcessInstance").one() == (
        "%ProcessInstance :x",
        3,
        1 - run.instance,
    )
    with pytest.raises(Error, match="did you mean SAL_TAO"):
        run.db.execute("SELECT * FROM %Table(SAL_TA0)")


def test_meta_sql_is_left_alone_in_quotes_and_comments():
    sql = "SELECT %processinstance, 'it''s %Table(A)' FROM %table( A ) -- %Table(B)\n/* :x */ :v::int"
    assert (
        metasql.expand(sql, str.lower, -4)
        == "SELECT (-4), 'it''s %Table(A)' FROM a -- %Table(B)\n/* \\:x */ :v\\:\\:int"
    )


def test_eight_parallel_runs_handle_each_of_100_000_rows_exactly_once(site, postgresql):
    app_db = AppDatabase(postgresql.create())
    app_db.fill(100_000)
    domain = BatchDomain(
        site,
        f"application_database: {app_db.url}\ntable_prefix: PS_\nagents: {{A: {{max_concurrent: 8}}}}\n"
        'processes: {RAISE: {run: "sample_processes:raise_salaries", temp_tables: SAL_TAO,'
        " instances: 8, partitions: 8}}",
        postgresql.create(),
    )
    domain.say("tables", "build")
    assert (
        domain.boot(pool="MIN=8 MAX=8").scheduler.wait(domain.scheduler.submit("RAISE"), 90).status
        == "Success"
    )
    domain.scheduler.close()
    assert app_db.execute(
        "SELECT salary, count(*), count(DISTINCT process_instance) FROM staff GROUP BY 1"
    ) == [(101, 100_000, 8)]
