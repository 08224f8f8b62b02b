"""Requests, run by a real domain."""

import fcntl
import json

import pytest
from support.batch_domain import BatchDomain
from support.domains import POOLMGR, alive, wait_for

import poolmgr

DEFINITIONS = """
processes:
  QUICK: {run: "sample_processes:quick"}
  GATED: {run: "sample_processes:gated"}
  PARENT: {run: "sample_processes:parent"}
  SLOW: {run: "sample_processes:parent", timeout: 500ms}
  TALK: {run: "sample_processes:talk"}
  FLAKY: {run: "sample_processes:flaky", retries: 1}
  HOG: {run: "sample_processes:hog", retries: 3}
  FORK: {run: "sample_processes:fork"}
  CHATTY: {run: "sample_processes:chatty"}
  LAZY: {run: "sample_processes:lazy"}
  ABSENT: {run: "sample_processes:absent"}
  SHELL: {command: [sh, -c, 'eval "$PARAM_script"']}
  AWARE: {command: [sh, -c, 'eval "$PARAM_script"'], api_aware: yes}
  LITERAL: {command: [echo, "$HOME; *", "`id`"]}
  NOWHERE: {command: no-such-program}
  REPORT: {run: "sample_processes:gated", category: Reports}
jobs:
  BOTH: {items: [TALK, LITERAL]}
agents:
  A:
    heartbeat: 100ms
    categories: {Default: , Reports: {max_concurrent: 1}}
assignments:
  All: {workshifts: Always}
workshifts:
  Always: {threads: 5}
recurrences:
  NIGHTLY: {process: QUICK, calendar: {at: 02:30}, start: 2090-03-25, zone: Europe/Berlin}
"""
REPORT = f"{' '.join(POOLMGR)} job report"


@pytest.fixture(scope="module")
def domain(shared):
    domain = BatchDomain(shared, DEFINITIONS).boot(pool="MIN=1 MAX=4 TARGETWAIT=50ms")
    yield domain
    domain.scheduler.close()


def test_all_that_a_run_prints_is_kept_apart(domain):
    first, second = domain.run("TALK", unit="US01"), domain.run("TALK", unit="é\x1b")
    assert (first.status, first.server, first.attempt) == ("Success", "A", 1)
    assert first.submitted <= first.started <= first.ended
    assert (
        domain.say("job", "logs", first.instance) == "to stdout {'unit': 'US01'}\nto stderr\nfrom a child\n"
    )
    assert "US01" not in domain.say("job", "logs", second.instance)


def test_output_and_progress_can_be_followed(domain):
    instance = domain.start()
    follower = domain.site.start("job", "logs", instance, "--follow")
    assert follower.stdout.readline() == "waiting\n"
    wait_for(lambda: "at the gate" in domain.say("job", "list"))
    domain.end(instance)
    assert follower.communicate(timeout=30) == ("through\n", "")


@pytest.mark.parametrize(("verb", "status"), [("warn", "Success With Warning"), ("fail", "Not Successful")])
def test_a_process_says_how_it_ends(domain, verb, status):
    request = domain.run("TALK", verb=verb)
    assert (request.status, request.message) == (status, "two rows were skipped")


def test_an_exception_is_retried_and_its_traceback_kept(domain):
    request = domain.run("FLAKY")
    assert (request.status, request.attempt, domain.starts(request.instance)) == ("Success", 2, 2)
    output = domain.say("job", "logs", request.instance)
    assert output.endswith("ValueError: not yet\n--- attempt 2 ---\n") and "poolmgr/batch" not in output


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ABSENT", "no attribute 'absent'"), ("NOWHERE", "cannot run"), ("LAZY", "has a `yield`")],
)
def test_a_missing_program_is_an_error_that_names_the_cause(domain, name, cause):
    request = domain.run(name)
    assert (
        request.status == "Error"
        and cause in request.message
        and cause in domain.say("job", "logs", request.instance)
    )


def test_a_command_meets_no_shell(domain):
    assert domain.say("job", "logs", domain.run("LITERAL").instance) == "$HOME; * `id`\n"


@pytest.mark.parametrize(
    ("name", "script", "ending"),
    [
        ("SHELL", 'test "$POOLMGR_ATTEMPT" = 1', ("Success", 0, None)),
        ("SHELL", "exit 3", ("Error", 3, "it exited with status 3")),
        ("AWARE", "true", ("Error", 0, "it is API-aware, but exited without reporting a status")),
        (
            "AWARE",
            f"POOLMGR_BATCH=gone {REPORT} --status warning --message late; exit 4",
            ("Success With Warning", 4, "late"),
        ),
    ],
    ids=["success", "failure", "silent", "reported"],
)
def test_a_command_is_judged_by_its_exit_or_its_report(domain, name, script, ending):
    request = domain.run(name, script=script)
    assert (request.status, request.exit_code, request.message) == ending


def test_what_a_command_leaves_running_is_ended(domain):
    request = domain.run("SHELL", script="setsid sleep 120 & echo $!; sleep 120 & echo $!")
    pids = domain.scheduler.output(request.instance).read_text().split()
    assert request.status == "Success" and [alive(int(pid)) for pid in pids] == [False] * 2


def test_so_is_what_a_function_leaves_running(domain):
    request = domain.run("PARENT")
    assert (
        request.status == "Success"
        and [alive(pid) for pid in domain.children(request.instance)] == [False] * 2
    )


def test_a_forked_child_does_not_speak_for_the_run(domain):
    assert domain.run("FORK").message == "ValueError: the child exited with 0"


def test_progress_takes_no_lock_that_a_run_could_keep_with_the_gil(domain):
    instance = domain.start("CHATTY")
    with open(f"{domain.file.parent}/batch.db-lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        domain.site.write("speak")
        wait_for(lambda: domain.scheduler.get(instance).progress == "spoken", 10)
    assert domain.end(instance).progress == "spoken"


def test_cancelling_ends_the_descendants_and_no_other_run(domain):
    doomed, spared = domain.start("PARENT"), domain.start("PARENT")
    runner = domain.scheduler.get(doomed).pid
    domain.say("job", "cancel", doomed)
    assert domain.scheduler.wait(doomed, 30).status == "Cancelled"
    assert [alive(pid) for pid in [runner, *domain.children(doomed)]] == [False] * 3
    assert [alive(pid) for pid in domain.children(spared)] == [True] * 2
    assert domain.end(spared).status == "Success"
    assert domain.site.events("abort") and not domain.site.events("crash")


def test_a_timeout_ends_the_descendants(domain):
    request = domain.scheduler.wait(domain.scheduler.submit("SLOW"), 30)
    assert (request.status, request.message) == ("Error", "it ran longer than its timeout of 0.5s")
    assert [alive(pid) for pid in domain.children(request.instance)] == [False] * 2


def test_a_run_that_holds_the_gil_for_ten_leases_starts_once(domain):
    request = domain.run("HOG", seconds="3")
    assert (request.status, domain.starts(request.instance)) == ("Success", 1)


def test_the_pool_grows_with_the_batch_load(domain):
    instances = [domain.start() for _ in range(4)]
    fifth, sixth = (domain.scheduler.submit("QUICK") for _ in range(2))
    assert domain.reach(fifth, "Initiated").reason == "it waits for a free runner on A"
    assert domain.reach(sixth, "Blocked").reason == "A is at its limit of 5 (max_concurrent)"
    assert len({domain.scheduler.get(instance).pid for instance in instances}) == 4
    assert {domain.end(instance).status for instance in [*instances, fifth, sixth]} == {"Success"}


def test_a_caller_cannot_make_a_runner_start_anything(domain):
    instance = domain.scheduler.submit("QUICK", server="A", at=domain.run("QUICK").due.replace(year=2092))
    client = domain.site.client()
    assert client.call("RUN_A", [instance, 1, 1, False]) is False
    with pytest.raises(poolmgr.CallError):
        client.call("RUN_A", "sample_processes:quick")
    assert domain.scheduler.cancel(instance).status == "Cancelled" and not domain.starts(instance)


def test_the_job_commands(domain):
    running, waiting = domain.start("REPORT"), int(domain.say("job", "submit", "REPORT", "-u", "sam"))
    for command in (["list", "--user", "sam"], ["show", waiting]):
        assert "category Reports is at its limit of 1 on A" in domain.say("job", *command)
    assert "Hold" in domain.say("job", "hold", waiting)
    assert "its status is Hold" in domain.say("job", "restart", waiting, status=1)
    domain.end(running)
    domain.say("job", "release", waiting)
    domain.end(waiting)
    shown = json.loads(domain.say("job", "show", waiting, "--json"))
    assert (shown["status"], shown["user"], shown["category"]) == ("Success", "sam", "Reports")
    domain.say("job", "delete", waiting)
    assert json.loads(domain.say("job", "list", "--user", "sam", "--json")) == []
    assert "did you mean QUICK" in domain.say("job", "submit", "QUIK", status=1)
    assert "no request 999999" in domain.say("job", "show", 999999, status=1)


def test_submit_waits_and_exits_as_the_request_ended(domain):
    domain.say("job", "control", "save", "monthly", "-p", "unit=EU02")
    assert "EU02" in domain.say("job", "control", "list")
    job = json.loads(domain.say("job", "submit", "BOTH", "-r", "monthly", "--wait", "--json"))
    talk, literal = job["items"]
    output = domain.say("job", "logs", job["instance"])
    assert f"==> {talk} TALK <==\nto stdout {{'unit': 'EU02'}}" in output and f"{literal} LITERAL" in output
    assert "exited with status 3" in domain.say(
        "job", "submit", "SHELL", "-p", "script=exit 3", "-w", status=1
    )
    domain.say("job", "control", "delete", "monthly")


@pytest.mark.parametrize(
    ("pause", "resume", "reason"),
    [
        (["suspend", "A"], ["resume", "A"], "A is suspended"),
        (["stop", "A"], ["resume", "A"], "A is stopped"),
        (["dispatcher", "A", "off"], ["dispatcher", "A", "on"], "the dispatcher of A is off"),
    ],
)
def test_an_operator_pauses_an_agent(domain, pause, resume, reason):
    domain.say("agent", *pause)
    instance = domain.scheduler.submit("QUICK")
    assert reason in domain.scheduler.get(instance).reason and reason in domain.say("agent", "list")
    domain.say("agent", *resume)
    assert domain.end(instance).status == "Success"


def test_an_assignment_is_bound_on_a_running_system(domain):
    domain.say("agent", "bind", "A", "All", "--exclusive")
    assert domain.run("QUICK").assignment == "All"
    assert "All         exclusive" in domain.say("agent", "show", "A")
    domain.say("agent", "unbind", "A", "All")
    assert domain.run("HEALTHCHECK").assignment is None


def test_the_recurrence_commands(domain):
    preview = domain.say("recurrence", "preview", "NIGHTLY", "-n", 3)
    assert all(f"2090-03-{day}" in preview for day in ("25 02:30", "26 03:00", "27 02:30"))
    domain.say("recurrence", "hold", "NIGHTLY")
    assert json.loads(domain.say("recurrence", "list", "--json"))[0]["state"] == "held"
    domain.say("recurrence", "resume", "NIGHTLY")


def test_a_reload_applies_an_edit_and_refuses_a_bad_one(domain):
    site, running, before = domain.site, domain.start(), domain.agent_pid()
    site.edit("batch.yaml", "recurrences:\n", "recurrences:\n  OFTEN: {process: QUICK, every: 100ms}\n")
    assert "batch.yaml" in site.run("reload").stdout
    wait_for(lambda: len([it for it in domain.scheduler.requests(status="Success") if it.recurrence]) >= 2)
    site.edit("batch.yaml", "process: QUICK, every", "process: QUIK, every")
    assert "did you mean QUICK" in site.run("reload", status=1).stderr
    site.edit("batch.yaml", "  OFTEN: {process: QUIK, every: 100ms}\n", "")
    site.edit("batch.yaml", "batch.db", "other.db")
    refusal = site.run("reload", status=1).stderr
    assert "change only at a shutdown" in refusal and "Traceback" not in refusal
    site.edit("batch.yaml", "other.db", "batch.db")
    site.run("reload")
    assert domain.end(running).status == "Success" and domain.agent_pid() == before


def test_a_run_outlasts_a_restart_of_its_agent(domain):
    running, before = domain.start(), domain.agent_pid()
    domain.site.run("restart", "poolmgr.batch.agent")
    assert domain.agent_pid() != before and domain.run("QUICK").status == "Success"
    assert (domain.end(running).status, domain.starts(running)) == ("Success", 1)


def test_a_second_agent_with_a_live_name_is_refused(domain):
    domain.site.write("rival.ubb", '*SERVERS\n"poolmgr.batch.agent" CLOPT="-A -- -S A"\n')
    refusal = domain.site.run("boot", "rival.ubb", status=1).stderr
    assert f"the agent A is running already, as pid {domain.agent_pid()}" in refusal
    assert "Traceback" not in refusal and domain.run("QUICK").status == "Success"


def test_a_shutdown_waits_for_running_requests_and_starts_no_others(site):
    domain = BatchDomain(site, DEFINITIONS).boot()
    finishing, overdue = domain.start(), domain.start("PARENT")
    initiated = domain.reach(domain.scheduler.submit("QUICK"), "Initiated").instance
    shutdown = site.start("shutdown", "-w", "3")
    assert domain.reach(initiated, "Queued").reason == "A is shutting down"
    assert domain.end(finishing).status == "Success"
    shutdown.wait(30)
    cut_off = domain.scheduler.get(overdue)
    assert cut_off.status == "Error" and "shut down" in cut_off.message
    assert not any(map(alive, domain.children(overdue))) and not domain.starts(initiated)

    site.edit("batch.yaml", "heartbeat: 100ms", "memory_threshold: 1%")
    domain.scheduler.restart(overdue)
    site.run("boot", "app.ubb")
    wait_for(lambda: "A is overloaded: memory use" in domain.scheduler.get(initiated).reason)
    logged = "warning agent_paused: A is overloaded: memory use"
    wait_for(lambda: any(logged in log.read_text() for log in site.folder.glob(".poolmgr/**/*.log")))
    site.edit("batch.yaml", "memory_threshold: 1%", "")
    site.run("reload")
    assert [domain.end(instance).status for instance in (overdue, initiated)] == ["Success"] * 2
    domain.scheduler.close()
