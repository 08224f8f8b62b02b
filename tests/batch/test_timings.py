"""Timings, on SQLite and PostgreSQL."""

import csv
import io
import time

import pytest

from poolmgr.batch.timings import report

DEFINITIONS = """
timings: yes
processes: {POST: {}, QUIET: {timings: no}}
jobs: {BOTH: {items: [POST, POST], mode: parallel}}
"""


@pytest.fixture
def shop(store, app_db):
    app_db.fill(5)
    store.define(f"application_database: {app_db.url}{DEFINITIONS}", "A")
    store.scheduler.save_run_control("US01", {})
    return store


def work(store, run):
    with run.step("load"):
        for number in range(3):
            with run.step("=cmd|' /C calc'!A0"):
                run.db.execute("SELECT count(*)\n  FROM staff WHERE id > :id", id=number)
        until = time.perf_counter() + 0.02
        while time.perf_counter() < until:
            pass
    run.db.once("take", run.db.claim, "staff")
    run.db.connection.exec_driver_sql("SELECT 1")
    return store.finish(run).instance


def counts(lines):
    return {(it["step"], it["statement"]): it["count"] for it in lines}


def test_the_detail_has_each_step_and_each_statement(shop):
    lines = shop.say("timings", "detail", work(shop, shop.launch("POST")), "--json")
    inner = "load/=cmd|' /C calc'!A0"
    assert counts(lines) == {
        ("", ""): 1,
        ("", "SELECT 1"): 1,
        ("load", ""): 1,
        (inner, ""): 3,
        (inner, "SELECT count(*) FROM staff WHERE id > :id"): 3,
        ("take", ""): 1,
        ("take", "claim staff"): 1,
    }
    whole, load = (
        next(it for it in lines if (it["kind"], it["step"]) == key) for key in (("run", ""), ("step", "load"))
    )
    assert whole["share"] == 1 and whole["total"] >= load["total"] >= 0.02
    assert load["share"] == pytest.approx(load["total"] / whole["total"], abs=1e-3)
    assert all(it["max"] >= it["mean"] == pytest.approx(it["total"] / it["count"], abs=1e-5) for it in lines)


def test_the_summary_adds_up_the_runs_of_one_run_control(shop):
    job = shop.scheduler.submit("BOTH", run_control="US01")
    for instance in shop.started():
        work(shop, shop.begin(instance))
    work(shop, shop.launch("POST"))
    summary = shop.say("timings", "summary", "US01", "--json")
    assert counts(summary)["load", ""] == 2 and summary == shop.say("timings", "detail", job, "--json")
    assert "the whole run" in shop.say("timings", "summary", "US01")
    assert "no timings under" in shop.say("timings", "summary", job, status=1)
    assert "no timings under" in shop.say("timings", "summary", "US01", "-u", "sam", status=1)
    assert "not a valid integer" in shop.say("timings", "detail", "US01", status=2)


def test_nothing_is_recorded_unless_it_is_asked_for(shop):
    assert "`timings: true`" in shop.say("timings", "detail", work(shop, shop.launch("QUIET")), status=1)


def test_csv_keeps_text_from_being_a_formula(shop):
    with (run := shop.launch("POST")).step('=1+1,"x"'):
        pass
    rows = list(
        csv.DictReader(io.StringIO(shop.say("timings", "detail", shop.finish(run).instance, "--csv")))
    )
    assert [row["step"] for row in rows] == ["", '\'=1+1,"x"']


def test_endless_names_take_bounded_room(shop):
    run = shop.launch("POST")
    for number in range(1200):
        with run.step(f"row {number}"):
            pass
    assert counts(shop.say("timings", "detail", shop.finish(run).instance, "--json"))["(others)", ""] == 200


def test_the_report_is_a_process_with_a_run_control_of_its_own(shop):
    work(shop, shop.launch("POST", run_control="US01"))
    shop.scheduler.save_run_control("audit", {"run_control": "US01"})
    report.write_report(run := shop.launch("BATCHTIMINGS", run_control="audit"), shop.state_of(run))
    assert (run.folder / "timings.csv").read_text() == shop.say("timings", "summary", "US01", "--csv")
    report.write_report(
        both := shop.launch("BATCHTIMINGS", {"instance": 1}, run_control="audit"), shop.state_of(both)
    )
    assert shop.finish(both).status == "Not Successful"
