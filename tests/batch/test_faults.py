"""A submitted request survives any crash."""

import contextlib
import itertools
import os
import random
import shutil
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support import batch_domain as support
from support.batch_domain import BatchDomain
from support.domains import DomainFolder, alive, kill, wait_for
from support.ports import free_port

from bench.postgresql import Postgresql
from poolmgr.batch.rules.status import FINISHED, Status

DEFINITIONS = """
processes:
  QUICK: {run: "sample_processes:quick"}
  GATED: {run: "sample_processes:gated"}
  PARENT: {run: "sample_processes:parent"}
  AGAIN: {run: "sample_processes:gated", retries: 1}
jobs:
  TWO: {items: [GATED, QUICK]}
agents:
  A: {heartbeat: 200ms, max_concurrent: 2}
"""
POINTS = ["initiating", "initiated", "claiming", "claimed", "finishing", "finished"]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def domain(request):
    with contextlib.ExitStack() as stack:
        server = None
        if request.param == "postgresql":
            server = stack.enter_context(contextlib.closing(Postgresql(fsync=False, port=free_port())))
        site = stack.enter_context(contextlib.closing(DomainFolder()))
        domain = BatchDomain(site, DEFINITIONS, *[server.create()] if server else [])
        stack.callback(domain.scheduler.close)
        domain.postgresql = server
        shutil.copy(Path(support.__file__).with_name("failpoints.py"), site.folder)
        for name in ("agent", "runner"):
            site.write(f"trapped_{name}.py", f"import failpoints\nfrom poolmgr.batch.{name} import *")
        yield domain.boot(package="trapped_")


def strike(domain, victim, runner=None):
    if victim == "database":
        domain.postgresql.crash()
        domain.postgresql.start()
    else:
        kill(
            {"agent": domain.agent_pid(), "runner": runner, "supervisor": domain.site.status()["pid"]}[victim]
        )


def signal_all(processes, *signums):
    for signum, process in itertools.product(signums, processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signum)


def boot_all(site, names, **terms):
    """A domain for each agent. Returns a function that finds the processes of one."""
    for name in names:
        site.write(f"{name}.ubb", "*SERVERS\n" + support.entries(name, **terms))
    boots = [site.start("boot", f"{name}.ubb", env=site.env | {"HOST": name}) for name in names]
    assert [boot.wait(60) for boot in boots] == [0] * len(names)
    return lambda name: site.processes(HOST=name)


def assert_no_slot_has_leaked(domain):
    assert not domain.scheduler.requests(status=set(Status) - FINISHED)
    both = [domain.start(), domain.start()]
    assert [domain.end(instance).status for instance in both] == ["Success"] * 2


def ending_after_a_kill(domain, point, victim):
    site, met = domain.site, len(domain.site.journal("trapped"))
    wait_for(lambda: len(site.servers(state="idle")) == 3)
    site.write(f"trap-{point}")
    instance = domain.scheduler.submit("QUICK")
    (trapped,) = map(int, wait_for(lambda: site.journal("trapped")[met:]))
    strike(domain, victim, site.pids(queue="Q")[0] if point in ("initiating", "initiated") else trapped)
    (site.folder / "sprung").unlink()
    return domain.scheduler.wait(instance, 30).status, domain.starts(instance)


def test_a_kill_at_each_change_of_state(domain):
    lost = {("claimed", "runner"): ("Error", 0), ("finishing", "runner"): ("Error", 1)}
    for case in itertools.product(
        POINTS, ["agent", "runner", "supervisor", *["database"] * bool(domain.postgresql)]
    ):
        assert ending_after_a_kill(domain, *case) == lost.get(case, ("Success", 1)), case
    assert_no_slot_has_leaked(domain)


@pytest.mark.parametrize("victim", ["agent", "supervisor"])
def test_a_job_outlives(domain, victim):
    job = domain.scheduler.submit("TWO")
    first, second = domain.scheduler.get(job).items
    wait_for(lambda: domain.starts(first))
    strike(domain, victim)
    assert domain.run("QUICK").status == "Success" and domain.scheduler.get(first).status == "Processing"
    domain.end(first)
    assert (domain.end(job).status, domain.starts(first), domain.starts(second)) == ("Success", 1, 1)


def test_a_runners_death_ends_its_run_and_only_a_retry_count_repeats_it(domain):
    once, twice = domain.start("PARENT"), domain.start("AGAIN")
    for instance in (once, twice):
        kill(domain.scheduler.get(instance).pid)
    lost = domain.scheduler.wait(once, 30)
    assert lost.status == "Error" and f"its runner (pid {lost.pid}) died" in lost.message
    assert not any(map(alive, domain.children(once)))
    assert (domain.end(twice).status, domain.starts(once), domain.starts(twice)) == ("Success", 1, 2)
    assert_no_slot_has_leaked(domain)


@pytest.mark.parametrize("domain", ["postgresql"], indirect=True)
def test_a_result_and_its_waiter_outlast_a_restart_of_the_database(domain):
    running = domain.start()
    domain.postgresql.crash()
    domain.site.write(f"gate-{running}")
    wait_for(lambda: "through" in domain.scheduler.output(running).read_text())
    with pytest.raises(TimeoutError, match="cannot be read"):
        domain.scheduler.wait(running, 0)
    domain.postgresql.start()
    assert (domain.scheduler.wait(running, 30).status, domain.starts(running)) == ("Success", 1)


def test_a_run_finishes_while_its_agent_is_frozen(domain):
    running, agent = domain.start(), domain.agent_pid()
    domain.freeze(agent)
    try:
        assert domain.end(running).status == "Success"
        queued = domain.scheduler.submit("QUICK")
        wait_for(lambda: domain.scheduler.get(queued).reason == "A is down")
    finally:
        os.kill(agent, signal.SIGCONT)
    assert (domain.end(queued).status, domain.starts(running), domain.starts(queued)) == ("Success", 1, 1)


def test_after_everything_is_killed_a_boot_picks_up(domain):
    once, twice, queued = domain.start(), domain.start("AGAIN"), domain.scheduler.submit("QUICK")
    signal_all(domain.site.processes(), signal.SIGSTOP, signal.SIGKILL)
    wait_for(lambda: not domain.site.processes())
    if domain.postgresql:
        strike(domain, "database")
    domain.site.run("boot", "app.ubb")
    endings = [(domain.end(instance).status, domain.starts(instance)) for instance in (once, twice, queued)]
    assert endings == [("Error", 1), ("Success", 2), ("Success", 1)]


HOSTS = """
processes:
  AGAIN: {run: "sample_processes:parent", retries: 1}
agents:
  A: &agent {heartbeat: 300ms, redistribute: any_os}
  B: *agent
"""
AS_ANOTHER_HOST = """
import os
import poolmgr.runtime.linux
poolmgr.runtime.linux.machine = lambda: os.environ["HOST"]
from poolmgr.batch.{} import *
"""


def test_a_host_that_was_paused_past_its_lease_cannot_write_a_result(site, postgresql):
    domain = BatchDomain(site, HOSTS, postgresql.create())
    for name in ("agent", "runner"):
        site.write(f"hosted_{name}.py", AS_ANOTHER_HOST.format(name))
    processes_of = boot_all(site, "AB", pool="MIN=1 MAX=1", package="hosted_")
    instance = domain.start("AGAIN", server="B")
    stale, paused = [domain.scheduler.get(instance).pid, *domain.children(instance)], processes_of("B")
    signal_all(paused, signal.SIGSTOP)
    wait_for(lambda: domain.starts(instance) == 2)
    signal_all(paused, signal.SIGCONT)
    wait_for(lambda: not any(map(alive, stale)))
    request = domain.scheduler.get(instance)
    assert (request.status, request.server, request.attempt) == ("Processing", "A", 2)
    assert domain.end(instance).status == "Success"
    wait_for(lambda: domain.end(domain.scheduler.submit("HEALTHCHECK", server="B")).server == "B")
    domain.scheduler.close()


CLUSTER = """
processes:
  PLAIN: {run: "sample_processes:counted", params: {server: 3}, retries: 1}
  RARE: {run: "sample_processes:counted", params: {server: 3, rare: 2}, max_concurrent: 2}
  EDIT: {run: "sample_processes:counted", params: {server: 3, books: 1}, max_concurrent: 1, excludes: POST}
  POST: {run: "sample_processes:counted", params: {server: 3, books: 1}, max_concurrent: 1}
agents:
  A: &agent {heartbeat: 500ms, max_concurrent: 3, redistribute: any_os}
  B: *agent
  C: *agent
"""


@pytest.mark.timeout(300)
def test_three_domains_keep_every_limit_while_one_is_killed(site, postgresql):
    domain = BatchDomain(site, CLUSTER, postgresql.create())
    chance = random.Random(5)
    names = chance.choices(["PLAIN", "RARE", "EDIT", "POST"], [12, 6, 1, 1], k=2000)
    asked = {domain.scheduler.submit(name, server=chance.choice([None, None, "C"])): name for name in names}
    processes_of = boot_all(site, "ABC", pool="MIN=4 MAX=4")
    wait_for(lambda: domain.scheduler.requests(server="C", status="Processing") and len(site.journal()) > 300)
    signal_all(processes_of("C"), signal.SIGSTOP, signal.SIGKILL)
    assert len(site.journal()) < 1900
    while unfinished := domain.scheduler.requests(status=set(Status) - FINISHED, limit=1):
        domain.scheduler.wait(unfinished[0].instance, 200)
    endings = domain.scheduler.requests(limit=len(asked) + 1)
    assert {it.instance: it.name for it in endings} == asked
    domain.scheduler.close()

    starts = Counter(map(int, site.journal()))
    assert all(0 < starts[it.instance] <= it.attempt for it in endings if it.status == "Success")
    cut_off = [it for it in endings if it.status != "Success" or it.attempt > 1]
    assert len(cut_off) <= 3 and all(it.name == "PLAIN" or starts[it.instance] <= 1 for it in cut_off)
    assert {it.server for it in endings} == set("ABC")
    assert site.journal("exceeded") == [] and {"rare", "books"} <= set(site.journal("full"))
