"""The Python API, against one running domain."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support.domains import failure, verdict, wait_for

import poolmgr

pytestmark = pytest.mark.transports

MIB = 2**20


@pytest.fixture(scope="module")
def client(shared):
    return shared.boot(
        """
        lab RQADDR=Q MIN=2
        lab RQADDR=ONE MAXQUEUE=20 CLOPT="-s HOLD1:HOLD -s MARK1,URGENT,BRIEF:MARK"
        """,
        resources="BLOCKTIME 40s",
        services="URGENT PRIO=90\nBRIEF BLOCKTIME=200ms\nREQUEST PRIO=33",
    )


@pytest.mark.parametrize(
    "data",
    [None, True, -(2**63), 2**64 - 1, 1.5, "", "é😀\0", b"\xff", [1, [2]], {1: "a", "b": {b"c": None}}],
)
def test_data_arrives_as_it_was_sent(client, data):
    assert client.call("ECHO", data) == data


def test_a_large_array_arrives_writable(client):
    sent = numpy.arange(2**18).reshape(2**9, -1).T
    got = client.call("ECHO", {"image": sent})["image"]
    assert (got == sent).all() and got.flags.writeable and got.flags.f_contiguous


def test_tuples_arrive_as_lists_but_stay_keys(client):
    assert client.call("ECHO", {(1, 2): (3, 4)}) == {(1, 2): [3, 4]}


@pytest.mark.parametrize("data", [1j, object(), 2**64, "\ud800"])
def test_other_data_is_a_type_error(client, data):
    with pytest.raises(TypeError, match="cannot send"):
        client.call("ECHO", data)


def test_an_unknown_service_is_not_run_and_a_near_one_is_suggested(client):
    error = failure(client.call, "echo")
    assert (error.code, error.outcome) == ("TPENOENT", "not_run")
    assert "did you mean ECHO?" in str(error)


def test_a_service_failure_carries_its_data_and_rcode(client):
    error = failure(client.call, "REFUSE", {"why": "no stock"})
    assert (error.code, error.outcome, error.data, error.rcode) == (
        "TPESVCFAIL",
        "failed",
        {"why": "no stock"},
        7,
    )


def test_an_exception_is_reported_and_logged_and_the_server_lives_on(shared, client):
    pids = shared.pids()
    error = failure(client.call, "RAISE", "no such row")
    assert (error.code, error.outcome, error.message) == ("TPESVCERR", "failed", "LookupError: no such row")
    assert "raise LookupError(text)" in shared.events("service_error")[-1]["detail"]
    assert shared.pids() == pids


def test_a_reply_that_cannot_be_sent_is_the_services_error(client):
    assert "cannot send a complex" in failure(client.call, "UNSENDABLE").message


def test_a_service_sees_its_request(client):
    first, second = client.call("REQUEST"), client.call("REQUEST", priority=60, timeout=5)
    assert (first["service"], first["priority"], second["priority"]) == ("REQUEST", 33, 60)
    assert 5 < first["left"] <= 40 and 0 < second["left"] <= 5
    assert first["id"] != second["id"]
    assert client.call("REQUEST", timeout=math.inf)["left"] is None


def test_a_forward_is_answered_by_its_target(client):
    assert client.call("FORWARD", ["FORWARD", ["ECHO", "x"]]) == "x"
    assert verdict(client.call, "FORWARD", ["NOWHERE", None]) == ("TPENOENT", "failed")


def test_a_server_calls_other_services(client):
    assert client.call("NEST", [None, "MARK1", "inner"]) == "inner"


def test_64_megabytes_pass_and_more_are_refused(client):
    data = os.urandom(MIB) * 64
    assert client.call("ECHO", data) == data
    assert verdict(client.call, "ECHO", data + b"!") == ("TPELIMIT", "not_run")
    assert verdict(client.call, "BYTES", 64 * MIB + 1) == ("TPELIMIT", "failed")


def test_a_deadline_tells_whether_the_request_had_started(shared, client):
    assert verdict(client.call, "HOLD1", "late", timeout=0.5) == ("TPETIME", "unknown")
    assert verdict(client.call, "MARK1", "expired", timeout=0.05) == ("TPETIME", "not_run")
    assert verdict(client.call, "BRIEF", "expired") == ("TPETIME", "not_run")
    shared.write("late")
    client.call("MARK1", "after")
    assert "expired" not in shared.journal()


def test_cancel_is_true_only_for_a_request_that_never_starts(shared, client):
    (running,) = shared.hold(client, "cancelling", service="HOLD1")
    waiting = client.submit("MARK1", "cancelled")
    assert (waiting.cancel(), running.cancel()) == (True, False)
    assert verdict(waiting.result) == ("TPEBADDESC", "not_run")
    assert verdict(running.result) == ("TPEBADDESC", "unknown")
    shared.write("cancelling")
    client.call("MARK1", "after")
    assert "cancelled" not in shared.journal()


def test_result_can_stop_waiting_without_ending_the_request(shared, client):
    (pending,) = shared.hold(client, "patience", service="HOLD1")
    with pytest.raises(TimeoutError):
        pending.result(0.01)
    assert not pending.done()
    shared.write("patience")
    wait_for(pending.done)
    assert pending.result() in shared.pids()


def test_priority_orders_what_waits(shared, client):
    shared.hold(client, "ordering", service="HOLD1")
    pending = [client.submit("MARK1", "first"), client.submit("MARK1", "low", priority=1)]
    pending += [client.submit("URGENT", "urgent")]
    wait_for(lambda: shared.queue("ONE")["depth"] == 3)
    shared.write("ordering")
    assert [each.result() for each in pending] == ["first", "low", "urgent"]
    order = shared.journal()[-3:]
    assert order.index("urgent") < order.index("low")


def test_a_full_queue_refuses_and_send_returns_once_queued(shared, client):
    shared.hold(client, "filling", service="HOLD1")
    for number in range(20):
        assert client.send("MARK1", f"sent{number}") is None
    assert verdict(client.send, "MARK1", "refused") == ("TPELIMIT", "not_run")
    assert "MAXQUEUE=20" in failure(client.call, "MARK1", "refused").message
    shared.write("filling")
    wait_for(lambda: shared.journal()[-20:] == [f"sent{number}" for number in range(20)])


def test_short_calls_do_not_wait_behind_a_long_one(shared, client):
    (long,) = shared.hold(client, "long")
    free = set(client.map("SLEEP", [0.01] * 20))
    shared.write("long")
    assert len(free) == 1 and long.result() not in free


def test_map_keeps_order_and_its_window(client):
    taken = []
    results = client.map("ECHO", (taken.append(n) or n for n in range(500)), window=8)
    assert next(results) == 0 and len(taken) == 8
    assert list(results) == list(range(1, 500))


def test_leaving_map_early_cancels_the_rest(shared, client):
    results = client.map("HOLD1", ["lab.py", "abandoned", "never", "never"])
    next(results)
    wait_for(lambda: "abandoned" in shared.journal())
    results.close()
    wait_for(lambda: shared.queue("ONE")["depth"] == 0)
    shared.write("abandoned")
    client.call("MARK1", "after")
    assert "never" not in shared.journal()


def test_threads_share_a_client(client):
    def work(thread):
        return all(client.call("ECHO", [thread, n]) == [thread, n] for n in range(200))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def test_a_waiting_thread_does_not_hold_up_another(shared, client):
    thread = threading.Thread(target=client.call, args=("HOLD1", "threaded"))
    thread.start()
    wait_for(lambda: "threaded" in shared.journal())
    assert client.call("ECHO", 1) == 1
    shared.write("threaded")
    thread.join()


def test_a_client_survives_a_fork_and_is_found_by_file_or_as_the_only_domain(shared, client):
    script = shared.write(
        "forks.py",
        """
        import os, sys, poolmgr
        client = poolmgr.Client("app.ubb")
        pending = client.submit("ECHO", "before")
        for n in range(5):
            if os.fork() == 0:
                sys.exit(client.call("ECHO", n) != n)
            assert os.wait()[1] == 0
        print(pending.result(), client.call("ECHO", "after"), poolmgr.Client().call("ECHO", "only"))
        """,
    )
    # Python 3.12 rightly warns the script that it forks with the client's threads running.
    assert shared.python("-Wignore:This process", script).communicate() == ("before after only\n", "")


def test_marked_functions_stay_plain():
    def double(number):
        return 2 * number

    assert poolmgr.service(double) is poolmgr.service("TWICE")(double) is double
    with pytest.raises(RuntimeError, match="outside a service"):
        poolmgr.current_request()


@pytest.mark.parametrize(
    "terms", [{"priority": 0}, {"priority": 101}, {"timeout": -1}, {"timeout": math.nan}]
)
def test_bad_terms_are_value_errors(client, terms):
    with pytest.raises(ValueError, match=next(iter(terms))):
        client.call("ECHO", **terms)
