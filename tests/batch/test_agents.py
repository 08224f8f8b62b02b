"""Agents, their leases and their recurrences, on SQLite and PostgreSQL, with a given clock."""

import errno
import time

import pytest
from sqlalchemy import delete, insert, select
from support.batch_store import GONE, HERE, elsewhere

from poolmgr import Error
from poolmgr.batch import Status
from poolmgr.batch.rules.agents import DesiredState
from poolmgr.batch.rules.recurring import RecurrenceState
from poolmgr.batch.scheduling import run_cycle
from poolmgr.batch.store import agents, recurrences, schema
from poolmgr.batch.store.agent_commands import set_recurrence_state
from poolmgr.batch.views.monitor import Monitor
from poolmgr.store.backend import Unavailable

TWO = """
    processes: {P: {}, AGAIN: {retries: 1}}
    agents: {A: {}, B: {redistribute: any_os}}
"""
BINDABLE = """
    processes: {LONG: {}, P: {}}
    workshifts: {Always: {}}
    assignments: {LongWA: {match: {process: LONG}, workshifts: Always}}
    agents: {A: {max_concurrent: 5}, B: {}}
"""
QUARTER = 900


def fail_like_a_full_disk(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def status_of(depot, name):
    with depot.database.reading() as transaction:
        return Monitor(transaction, depot.definitions).agent_rows[name].server.status


def pass_time(depot, seconds, name="A"):
    """As the agent would: with a cycle at each heartbeat."""
    started = []
    for _ in range(seconds // 10):
        depot.ahead += 10
        started += depot.started(name)
    return started


def test_the_heartbeat_is_written_at_its_interval(depot):
    depot.define("agents: {A: {heartbeat: 10}}", "A")
    first = depot.cycle()
    assert first.next_cycle == first.now + 10
    beats = []
    for depot.ahead in (4, 10):
        depot.cycle()
        beats.append(round(depot.cycle().server.beat - first.now, -1))
    assert beats == [0, 10]


def test_suspend_stop_resume_and_the_dispatchers_switch(depot):
    scheduler = depot.define(TWO)
    assert status_of(depot, "A") == "Down"
    depot.start("A")
    for verb, off, on, status, reason in [
        ("set_desired_state", DesiredState.SUSPEND, DesiredState.RUN, "Suspended", "A is suspended"),
        ("set_desired_state", DesiredState.STOP, DesiredState.RUN, "Down", "A is stopped"),
        ("switch_dispatcher", False, True, "Running", "the dispatcher of A is off"),
    ]:
        one = scheduler.submit("P", server="A")
        depot.order("A", verb, off)
        assert (depot.started(), status_of(depot, "A")) == ([], status)
        assert depot.reason(one).startswith(reason)
        depot.order("A", verb, on)
        assert (depot.started(), status_of(depot, "A")) == ([one], "Running")


@pytest.mark.parametrize(
    ("order", "status"), [(DesiredState.SUSPEND, "Suspended"), (DesiredState.STOP, "Running")]
)
def test_a_boot_ends_a_stop_but_not_a_suspension(depot, order, status):
    depot.define(TWO, "A")
    depot.stop("A")
    depot.order("A", "set_desired_state", order)
    assert status_of(depot, "A") == "Down"
    depot.start("A")
    assert status_of(depot, "A") == status


def test_an_overloaded_agent_launches_nothing_and_leaves_running_work_alone(depot):
    scheduler = depot.define("processes: {P: {}}\nagents: {A: {cpu_threshold: 80%}}", "A")
    one = scheduler.submit("P")
    depot.cycle()
    two = scheduler.submit("P")
    depot.use, depot.ahead = (95, 40), 10
    assert (depot.started(), status_of(depot, "A"), depot.statuses(one)) == ([], "Overloaded", ["Processing"])
    assert depot.reason(two) == "A is overloaded: CPU use reached 95%, against a threshold of 80%"
    depot.use, depot.ahead = (70, 40), 20
    assert depot.started() == [two]


def test_an_agent_for_another_system_is_refused(depot):
    depot.define("agents: {PSNT: {os: Windows}}")
    with pytest.raises(Error, match="PSNT is defined for windows, and this host runs linux"):
        depot.start("PSNT")


def test_a_live_name_is_refused_and_a_stale_one_taken_over_and_fenced(depot):
    scheduler = depot.define("processes: {P: {}}\nagents: {A: {heartbeat: 1m}}")
    old = depot.start("A", elsewhere("north"))
    with pytest.raises(Error, match=r"A is running already, as pid \d+ on north.* free in 1\d\d s"):
        depot.start("A")
    depot.ahead = 181
    depot.start("A")
    with pytest.raises(Error, match="A is running already"):
        depot.start("A", HERE._replace(domain="another"))
    one = scheduler.submit("P")
    assert old.run(depot.definitions, closing=False) is None
    assert depot.started() == [one]


def test_a_dead_hosts_requests_are_redistributed_and_its_runs_fenced(depot):
    scheduler = depot.define(TWO, "A")
    depot.start("B", elsewhere("north"))
    lost, retried = scheduler.submit("P", server="B"), scheduler.submit("AGAIN", server="B")
    depot.cycle("B", elsewhere("north"))
    stale = dict(depot.runs)
    unclaimed = scheduler.submit("P", server="B")
    (offer,) = depot.cycle("B", None).started
    queued = scheduler.submit("P", server="B")
    depot.cycle()
    assert pass_time(depot, 20) == []
    assert pass_time(depot, 20) == [retried, unclaimed, queued]
    assert status_of(depot, "B") == "Down"
    assert "its host north was silent" in scheduler.get(lost).message
    depot.runs |= stale
    assert (depot.end(lost), depot.end(retried), depot.claim(offer, elsewhere("north"))) == (
        False,
        False,
        None,
    )
    assert depot.statuses(lost, retried, unclaimed) == ["Error", "Processing", "Processing"]
    depot.cycle("B")
    assert status_of(depot, "B") == "Running"


def test_a_run_that_can_be_seen_is_never_lost_by_time_alone(depot):
    scheduler = depot.define(TWO, "A", "B")
    alive = scheduler.submit("AGAIN", server="B")
    depot.cycle("B")
    dead = scheduler.submit("P", server="B")
    depot.cycle("B", GONE)
    assert pass_time(depot, 100) == []
    assert depot.statuses(alive, dead) == ["Processing", "Error"]


def test_silence_during_a_database_outage_does_not_count(depot):
    scheduler = depot.define(TWO, "A", "B")
    one = scheduler.submit("P", server="B")
    depot.cycle("B", elsewhere("north"))
    depot.cycle()
    depot.ahead = 600
    assert depot.cycle().servers["B"].alive
    assert depot.statuses(one) == ["Processing"]


def test_bindings_change_on_a_running_system_and_outlast_other_edits(depot):
    scheduler = depot.define(BINDABLE, "A")
    depot.order("A", "bind", "LongWA", exclusive=False)
    long, other = scheduler.submit("LONG"), scheduler.submit("P")
    depot.define(BINDABLE.replace("max_concurrent: 5", "max_concurrent: 6"))
    assert depot.started() == [long]
    assert scheduler.get(long).assignment == "LongWA"
    depot.order("A", "unbind", "LongWA")
    assert depot.started() == [other]


def test_a_server_that_joins_a_bound_cluster_starts_in_quarantine(depot):
    scheduler = depot.define(BINDABLE, "A")
    depot.order("A", "bind", "LongWA", exclusive=False)
    depot.start("B")
    other, check = scheduler.submit("P"), scheduler.submit("HEALTHCHECK", server="B")
    assert depot.started("B") == [check]
    depot.order("B", "unbind", "ESSInternalWA")
    depot.stop("B")
    depot.start("B")
    assert depot.started("B") == [other]


def recur(depot, settings="", *agents):
    """Every quarter of an hour. Returns the first instant, which is a minute away."""
    first = (time.time() // QUARTER + 2) * QUARTER
    depot.go_to(first - 60)
    text = f"processes: {{P: {{}}}}\nkeep: 9d\nrecurrences: {{R: {{process: P, every: 15m, {settings}}}}}"
    depot.define(text, *agents or "A")
    return first


def history(depot, first):
    """The numbers of the instants that have run, and of those that were skipped."""
    runs = [round((it.scheduled.timestamp() - first) / QUARTER) for it in depot.scheduler.requests()]
    with depot.database.reading() as transaction:
        skips = recurrences.skipped(transaction, "R", 100)
    spans = [
        range(round((it.earliest - first) / QUARTER), round((it.latest - first) / QUARTER) + 1)
        for it in skips
    ]
    assert list(map(len, spans)) == [skip.instants for skip in skips]
    return sorted(runs), sorted(number for span in spans for number in span)


def run_all(depot, status=Status.SUCCESS):
    while started := depot.started():
        for instance in started:
            depot.end(instance, status)


@pytest.mark.parametrize(
    ("missed", "runs"), [("", [0, 96]), ("missed: skip", [0]), ("missed: all", range(97))]
)
def test_a_late_instant_runs_and_an_outage_is_made_up_as_configured(depot, missed, runs):
    first = recur(depot, missed)
    assert (depot.cycle().next_cycle <= first, depot.scheduler.requests()) == (True, [])
    for instant in (first + 5, first + 96 * QUARTER + 300):
        depot.go_to(instant)
        run_all(depot)
    assert history(depot, first) == (list(runs), [number for number in range(97) if number not in runs])


def test_an_instant_runs_once_despite_two_agents_a_clock_step_and_a_failed_commit(depot, monkeypatch):
    first = recur(depot, "after: initiated", "A", "B")
    depot.go_to(first + 1)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(run_cycle, "start_requests", fail_like_a_full_disk)
        depot.cycle()
    assert history(depot, first) == ([], [])
    for instant in (first + 2, first - 3600, first + 3, first + QUARTER + 1, first + 4):
        depot.go_to(instant)
        depot.start("B")
        depot.started("A")
        depot.started("B")
    assert history(depot, first) == ([0, 1], [])


def test_the_next_run_waits_for_the_last_to_complete(depot):
    first = recur(depot)
    depot.go_to(first + 1)
    (one,) = depot.started()
    depot.go_to(first + 2 * QUARTER + 1)
    assert depot.started() == []
    depot.end(one, Status.ERROR)
    run_all(depot)
    assert history(depot, first) == ([0, 2], [1])


def test_a_recurrence_can_stop_on_error_be_held_and_resume(depot):
    def at(number, state=None):
        depot.go_to(first + number * QUARTER + 1)
        if state:
            with depot.database.locked_transaction() as transaction:
                set_recurrence_state(transaction, depot.definitions.recurrences["R"], state)
        run_all(depot, Status.SUCCESS if number else Status.ERROR)

    first = recur(depot, "on_error: stop")
    changes = {2: RecurrenceState.ACTIVE, 4: RecurrenceState.HELD, 6: RecurrenceState.ACTIVE}
    for number in range(7):
        at(number, changes.get(number))
    assert history(depot, first) == ([0, 3, 6], [1, 2, 4, 5])


def test_an_edited_recurrence_neither_repeats_nor_makes_up_instants(depot):
    first = recur(depot, "missed: all, params: {edition: 1}")
    depot.go_to(first + 400)
    (one,) = depot.started()
    depot.define(depot.file.read_text().replace("15m", "5m").replace("edition: '1'", "edition: '2'"))
    depot.end(one)
    assert depot.started() == []
    depot.go_to(first + 601)
    (two,) = depot.started()
    assert [depot.scheduler.get(each).params["edition"] for each in (one, two)] == ["1", "2"]


def test_a_missing_run_control_is_a_recorded_skip(depot):
    first = recur(depot, "run_control: nightly")
    depot.go_to(first + 1)
    assert "has no run control" in depot.cycle().warnings[0][1]
    depot.scheduler.save_run_control("nightly", {"unit": "US01"}, user="scheduler")
    depot.go_to(first + QUARTER + 1)
    assert depot.scheduler.get(*depot.started()).params == {"unit": "US01"}
    assert history(depot, first) == ([1], [0])


def test_what_was_due_under_an_edited_schedule_is_a_recorded_skip(depot):
    first = recur(depot, "missed: all")
    depot.stop("A")
    depot.go_to(first + 2 * QUARTER + 1)
    depot.define(depot.file.read_text().replace("15m", "5m"), "A")
    assert depot.started() == [] and history(depot, first) == ([], [0, 1, 2])


def test_an_agent_redoes_what_a_crash_of_the_database_has_undone(depot, monkeypatch):
    first = recur(depot, "after: initiated")
    with depot.database.reading() as transaction:
        before = {
            table: transaction.execute(select(table)).all() for table in (schema.agents, schema.recurrences)
        }
    depot.define(depot.file.read_text() + "agents: {A: {max_concurrent: 1}}")
    depot.go_to(first + 1)
    assert len(depot.started()) == 1
    with depot.database.locked_transaction() as transaction:
        for table in (schema.requests, *before):
            transaction.execute(delete(table))
        for table, rows in before.items():
            transaction.execute(insert(table), [row._asdict() for row in rows])
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(run_cycle, "start_requests", fail_like_a_full_disk)
        depot.cycle()
    assert len(depot.started()) == 1 and depot.cycle().server.config.agent.max_concurrent == 1


def test_what_a_later_version_adds_to_a_row_is_ignored(depot):
    depot.define(TWO, "A", "B")
    with depot.database.locked_transaction() as transaction:
        agents.write(transaction, "B", setup='{"os": "linux", "agent": {"novel": 1}, "novel": 2}')
    one = depot.scheduler.submit("P")
    assert depot.started() == [one]
