"""When an autopilot submits."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolmgr import Error
from poolmgr.batch import Status
from poolmgr.batch.autopilot.process import run_autopilot
from poolmgr.batch.autopilot.rules import decide
from poolmgr.batch.definitions.model.tasks import AutopilotRow, Task

DEFINITIONS = """
processes:
  EDIT: {count: "support.sample_processes:backlog", manual_params: re_edit}
  POST: {count: {sql: "SELECT count(*) FROM staff WHERE unit = :unit"}}
jobs:
  CLOSE: {items: [POST, EDIT]}
autopilots:
  GL:
    rows:
      us: {process: EDIT, run_control: US01, min_wait: 10m, max_wait: 1h, min_count: 5, max_count: 50}
      eu: {process: EDIT, run_control: EU02, min_wait: 10m, max_wait: 1h, min_count: 5}
      post: {process: POST, run_control: US01, min_count: 3, active: no}
agents: {A: {max_concurrent: 20}}
"""


def row(**terms):
    return AutopilotRow(name="r", task=Task(name="P"), run_control="rc", **terms)


@pytest.mark.parametrize(
    ("wait", "count", "decision", "reason"),
    [
        (599, 50, "wait", "min_wait of 10m has not passed"),
        (600, 4, "wait", "below the min_count of 5"),
        (600, 5, "submit", "reached the min_count"),
        (600, 50, "submit", "reached the min_count"),
        (3600, 0, "submit", "max_wait of 1h has passed"),
        (9999, 51, "ceiling", "above the max_count of 50"),
    ],
)
def test_the_chart_of_waits_and_counts(wait, count, decision, reason):
    found = decide(row(min_wait=600, max_wait=3600, min_count=5, max_count=50), wait, count, None)
    assert found[0] == decision and reason in found[1]


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.integers(0, 6), min_size=6, max_size=6), st.booleans(), st.booleans())
def test_the_rule_as_one_formula(numbers, running, skips):
    wait, count, min_wait, max_wait, min_count, max_count = numbers
    terms = row(
        min_wait=min_wait,
        max_wait=max_wait or None,
        min_count=min_count,
        max_count=max_count,
        skip_if_empty=skips,
    )
    wanted = count >= min_count or 0 < max_wait <= wait
    barred = running or wait < min_wait or 0 < max_count < count or (skips and not count)
    assert (decide(terms, wait, count, int(running))[0] == "submit") == (wanted and not barred)


class AutopilotDriver:
    def __init__(self, store, folder):
        self.store, self._folder, self._start = store, folder, time.time() - 86400
        for unit in ("US01", "EU02"):
            self.save(unit)
            self.set_count(unit, 0)

    def save(self, unit, autopilot=True, **terms):
        params = {"file": str(self._folder / unit), "unit": "U1"}
        self.store.scheduler.save_run_control(unit, params, user="scheduler", autopilot=autopilot, **terms)

    def set_count(self, unit, count):
        (self._folder / unit).write_text(str(count))

    def begin(self, minutes):
        return replace(
            self.store.launch("GL"), scheduled=datetime.fromtimestamp(self._start + 60 * minutes, UTC)
        )

    def decide(self, run):
        run_autopilot(run, self.store.state_of(run))

    def tick(self, minutes):
        """The rows that it has submitted."""
        self.decide(run := self.begin(minutes))
        self.request = self.store.finish(run)
        return [name for name, it in self.rows().items() if it["decision"] == "submit"]

    def rows(self):
        return {it["row"]: it for it in self.store.say("autopilot", "status", "--json")}

    def finish_all(self):
        self.store.started()
        for request in self.store.scheduler.requests(status="Processing"):
            self.store.end(request.instance)


@pytest.fixture
def driver(store, tmp_path, new_database):
    store.define(f"application_database: sqlite:///{tmp_path}/books.db{DEFINITIONS}", "A")
    return AutopilotDriver(store, tmp_path)


def test_rows_run_side_by_side_each_by_its_own_count_and_wait(driver):
    driver.set_count("US01", 5)
    assert driver.tick(0) == driver.tick(9) == []
    assert driver.tick(10) == ["us"]
    driver.finish_all()
    assert driver.tick(19) == [] and driver.tick(60) == ["us", "eu"]
    requests = [driver.store.scheduler.get(driver.rows()[name]["latest"]) for name in ("us", "eu")]
    assert [(it.name, it.run_control, it.user) for it in requests] == [
        ("EDIT", unit, "scheduler") for unit in ("US01", "EU02")
    ]
    assert "the max_wait of 1h has passed" in driver.store.say("autopilot", "status")


@pytest.mark.parametrize("name", ["EDIT", "CLOSE"])
def test_nothing_is_submitted_while_a_run_by_hand_is_unfinished(driver, name):
    driver.set_count("US01", 9)
    driver.tick(0)
    manual = driver.store.scheduler.submit(name, user="scheduler", run_control="US01")
    assert driver.tick(10) == [] and "has not finished" in driver.rows()["us"]["reason"]
    for item in driver.store.scheduler.get(manual).items[:1] or [manual]:
        driver.store.finish(driver.store.begin(item), Status.ERROR)
    assert driver.tick(11) == ["us"]


def test_the_ceiling_is_told_once_and_holds_until_the_count_falls(driver):
    driver.set_count("US01", 51)
    driver.store.say("autopilot", "off", "GL", "eu")
    assert driver.tick(0) == [] and "51 is above the max_count" in driver.store.say("job", "list")
    assert driver.tick(999) == [] and driver.request.status == "Success"
    driver.set_count("US01", 50)
    assert driver.tick(1000) == ["us"]


def test_a_row_is_switched_while_it_runs(driver, tmp_path):
    driver.set_count("US01", 9)
    driver.tick(0)
    driver.store.say("autopilot", "off", "GL", "us")
    driver.store.say("autopilot", "on", "GL", "post")
    assert driver.tick(10) == [] and [it["decision"] for it in driver.rows().values()] == [
        "off",
        "wait",
        "fault",
    ]
    assert "no such table" in driver.request.message and driver.request.status == "Success With Warning"
    assert "did you mean post" in driver.store.say("autopilot", "on", "GL", "psot", status=1)


def test_a_count_in_sql_is_given_the_run_control(store, app_db, tmp_path):
    app_db.fill(20)
    store.define(f"application_database: {app_db.url}{DEFINITIONS.replace('active: no', 'active: yes')}", "A")
    driver = AutopilotDriver(store, tmp_path)
    assert driver.tick(0) == ["post"] and driver.rows()["post"]["count"] == 3


def test_a_failing_count_skips_only_its_row(driver):
    driver.tick(0)
    driver.set_count("US01", "many")
    assert driver.tick(60) == ["eu"] and "us: its count failed: ValueError" in driver.request.message


def test_two_runs_never_submit_a_row_twice(driver):
    driver.tick(0)
    runs = [driver.begin(60) for _ in range(4)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(driver.decide, runs))
    assert len(driver.store.scheduler.requests(name="EDIT")) == 2


def test_only_a_marked_run_control_will_do(driver):
    driver.save("US01", autopilot=False)
    driver.tick(0)
    assert driver.tick(60) == ["eu"] and "save US01 --user scheduler --autopilot" in driver.request.message
    with pytest.raises(Error, match="cannot set re_edit"):
        driver.store.scheduler.save_run_control("X", {"re_edit": "Y"}, autopilot=True)
    assert "saved" in driver.store.say("job", "control", "save", "X", "-p", "re_edit=N", "--autopilot")


def test_a_run_control_for_one_run_gets_a_warning_and_is_used_up(driver):
    save = ("job", "control", "save", "X", "--frequency", "once")
    assert "warning" not in driver.store.say(*save) and "is once and not always" in driver.store.say(
        *save, "--autopilot"
    )
    driver.store.scheduler.submit("EDIT", run_control="X")
    with pytest.raises(Error, match="never"):
        driver.store.scheduler.submit("EDIT", run_control="X")


@pytest.mark.parametrize("where", ["own", "apart"])
def test_it_recurs_by_its_own_schedule_or_by_a_recurrence(store, tmp_path, where):
    schedule = "calendar: {at: 18:00, repeat: 5m, for: 12h}, zone: UTC"
    text = (
        DEFINITIONS.replace("GL:\n", "GL:\n    <<: {" + schedule + "}\n")
        if where == "own"
        else DEFINITIONS + f"recurrences: {{GL: {{process: GL, {schedule}}}}}"
    )
    store.file.write_text(
        f"application_database: sqlite:///books.db{text}".replace("{count", "{command: ls, count")
    )
    assert store.say("recurrence", "preview", "GL", "-n", 2, "--after", "2031-01-01T05:52", "--json") == [
        "2031-01-01T05:55:00+00:00",
        "2031-01-01T18:00:00+00:00",
    ]
