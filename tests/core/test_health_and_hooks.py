"""Health checks, and the turns that servers take to run `on_reload`."""

import math

import pytest
from support.fake_shell import FakeShell, refusal, settings

POOL = "shop RQADDR=Q MIN=3 STARTWAIT=20"


def test_one_server_of_a_queue_runs_on_reload_at_a_time_and_the_others_serve():
    shell = FakeShell(POOL, hooks=["reload"])
    shell.hook_takes = lambda: 0.5
    results = shell.begin(shell.domain.reload(settings(POOL)))
    calls = shell.calls(2)
    shell.wait(0.1)
    assert [call.verdict for call in calls] == ["ok"] * 2 and not results
    shell.wait(2)
    assert shell.times("reload_hook") == [0, 0.5, 1] and results == [[]]


def test_a_failed_on_reload_is_reported_and_the_server_serves_on():
    shell = FakeShell("shop", hooks=["reload"])
    shell.hook_error = "Traceback"
    assert "failed in on_reload" in refusal(shell.finish(shell.domain.reload(settings("shop"))))
    assert [server.state for server in shell.servers] == ["idle"]


def test_a_server_that_hangs_in_on_reload_is_killed_after_startwait():
    shell = FakeShell("shop STARTWAIT=20", hooks=["reload"])
    shell.hook_takes = lambda: math.inf
    shell.begin(shell.domain.reload(settings("shop STARTWAIT=20")))
    shell.tick_every_second()
    shell.wait(30)
    assert shell.times("kill") == [20] and "did not finish on_reload" in shell.messages("kill")[0]


def test_a_request_that_a_stopped_process_never_took_runs_on_its_replacement():
    shell = FakeShell("shop")
    shell.processes[shell.servers[0]].frozen = True
    call = shell.call()
    shell.tick_every_second()
    shell.wait(30)
    assert (shell.times("kill"), call.verdict, call.ended_at) == ([10], "ok", 10)


@pytest.mark.parametrize(("frozen", "kills"), [(True, [10]), (False, [])])
def test_an_adopted_server_is_killed_if_it_is_stopped_but_not_if_it_is_busy(frozen, kills):
    shell = FakeShell("shop")
    shell.call(takes=25)
    shell.processes[shell.servers[0]].frozen = frozen
    shell.replace_supervisor()
    shell.tick_every_second()
    shell.wait(30)
    assert shell.times("kill") == kills and shell.servers[0].state == "idle"


@pytest.mark.parametrize(("hooks", "told"), [(["closing"], [0]), ([], [])])
def test_a_shutdown_tells_only_the_servers_that_ask(hooks, told):
    shell = FakeShell("shop", hooks=hooks)
    shell.finish(shell.domain.shutdown())
    assert shell.times("closing_hook") == told
