"""The forms of `restart`, and the tracebacks that a domain's owner sees."""

import json

import pytest
from support.domains import failure

import poolmgr
from poolmgr.client.admin import server_traceback
from poolmgr.testing import Domain


@pytest.fixture(scope="module")
def client(shared):
    shared.write(
        "other.py", "import poolmgr\n@poolmgr.service\ndef OUTER(): poolmgr.Client().call('RAISE', 'x')"
    )
    return shared.boot("lab RQADDR=Q\nother", services="SLEEP SVCTIMEOUT=100ms")


def test_restart_says_what_it_waits_for_and_a_wait_ends_that(shared, client):
    (held,) = shared.hold(client, "never")
    patient = shared.start("restart", "other", "Q")
    while (said := patient.stderr.readline()) != "waiting for lab APP/1 to finish HOLD\n":
        assert said.startswith("waiting for")
    changes = json.loads(shared.run("restart", "--all", "-w", "0", "--json").stdout)["changes"]
    assert changes == [
        "killed lab APP/1, which was still running HOLD when the wait ran out",
        "restarted lab APP/1",
        "restarted other APP/2",
    ]
    error = failure(held.result)
    assert (error.code, error.outcome) == ("TPESYSTEM", "unknown")
    assert patient.wait() == 0


def test_restart_needs_either_names_or_all(site):
    assert "Missing argument" in site.run("restart", status=2).stderr
    assert "not both" in site.run("restart", "lab", "--all", status=2).stderr


def test_call_shows_the_tracebacks_of_a_request_and_its_calls(shared, client):
    for _ in range(15):  # The event log leaves out the end of such a burst.
        error = failure(client.call, "RAISE", "unrelated")
    assert "raise LookupError(text)" in server_traceback(shared.home.address, error)
    assert "lab.py" not in repr(vars(error))
    shown = shared.run("call", "OUTER", status=1).stderr
    assert shown.index("in RAISE\n") < shown.index("in OUTER\n")
    assert "unrelated" not in shown


def test_a_server_that_is_killed_gives_its_stack(shared, client):
    assert "in SLEEP" in server_traceback(shared.home.address, failure(client.call, "SLEEP", 60))


def test_a_failing_test_shows_the_traceback_and_entries_can_be_left_out(site):
    site.write("broken.py", "1 / 0")
    site.configure("lab\nbroken")
    site.write(
        "test_app.py",
        """
        def test_it(poolmgr_domain):
            domain = poolmgr_domain("app.ubb", without=["broken"])
            domain.client.call("RAISE", "oops")
        """,
    )
    env = site.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    report = site.python("-m", "pytest", "-q", "-p", "poolmgr.pytest_plugin", env=env).communicate()[0]
    assert "raise LookupError(text)" in report.partition("server tracebacks")[2]
    with pytest.raises(poolmgr.CallError) as caught, Domain(site.file, without="broken") as domain:
        domain.client.call("RAISE", "oops")
    assert "raise LookupError(text)" in caught.value.__notes__[0]
    with pytest.raises(poolmgr.Error, match="no server or queue named 'web'; there are lab, broken"):
        Domain(site.file, without=["web"])
