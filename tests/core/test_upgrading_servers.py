"""What an upgrade does to servers, on a given clock."""

import pytest
from support.fake_shell import FakeShell

from poolmgr.core.values import Refused

RUNNER = "poolmgr.batch.runner"


def domain_with_a_long_run():
    shell = FakeShell(f'"{RUNNER}" RQADDR=Q', start_takes=lambda: 0.5, hooks=("closing",))
    return shell, shell.call(takes=100, timeout=1000), shell.domain.batch_pools(), []


def test_batch_servers_stop_after_their_runs_and_are_not_replaced_again():
    shell, run, keys, said = domain_with_a_long_run()
    old = shell.domain.last_revision
    shell.require(shell.domain.stop_for_upgrade(keys, None, said.append))
    assert run.verdict == "ok" and shell.servers == [] and shell.times("closing_hook")[0] < run.ended_at
    shell.replace_supervisor()
    shell.start_fails = lambda _: True
    with pytest.raises(Refused):
        shell.require(shell.domain.start_after_upgrade(keys, said.append))
    shell.start_fails = lambda _: False
    shell.wait(60)
    assert shell.servers == []
    shell.require(shell.domain.start_after_upgrade(keys, said.append))
    shell.require(shell.domain.replace_old_servers(old, None, said.append))
    assert said == [f"stopped {RUNNER} APP/1", f"started {RUNNER} APP/1"]


def test_a_wait_bounds_the_drain():
    shell, run, keys, said = domain_with_a_long_run()
    shell.require(shell.domain.stop_for_upgrade(keys, 5, said.append))
    assert run.verdict != "ok" and shell.now < 10 and said[0].startswith(f"killed {RUNNER}")


def test_only_old_servers_are_replaced_and_batch_servers_last():
    shell, said = FakeShell(f'"{RUNNER}"\nshop\nfresh\nweb COMMAND="sleep 9"'), []
    old = shell.domain.last_revision
    shell.require(shell.domain.restart("fresh"))
    shell.require(shell.domain.replace_old_servers(old, None, said.append))
    assert said == [
        "restarted shop APP/2",
        "left web running, since it is a COMMAND",
        f"restarted {RUNNER} APP/1",
    ]
