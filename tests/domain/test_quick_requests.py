"""The promises, under a backlog of requests so quick that they are sent ahead."""

import asyncio

import pytest
from support.domains import verdict, wait_for

import poolmgr

pytestmark = pytest.mark.transports

QUICK = """
from lab import *

ran = []

@poolmgr.service
def STAMP(data):
    ran.append(data)
    return time.monotonic()

@poolmgr.service
def RAN():
    taken, ran[:] = ran[:], []
    return taken

@poolmgr.service
def ODD(number):
    if number % 50 == 0:
        raise poolmgr.ServiceFailure(number)
    if number % 50 == 1:
        return poolmgr.Forward("ECHO", number)
    if number % 50 == 2:
        return client.call("PAIR", number)
    return [number, bytes(number * 3)]
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("quick.py", QUICK)
    return shared.boot(
        """
        quick RQADDR=ONE CLOPT="-s STAMP,RAN,HOLD,ODD,ECHO,MARK,DIE"
        quick RQADDR=TWO MIN=2 CLOPT="-s PAIR:ECHO -s BOTH:STAMP -s SLOW:HOLD"
        """
    )


def behind_a_gate(site, client, gate, submit):
    """Return what `submit` gives. It queues requests while the only server waits at the gate."""
    assert list(client.map("ECHO", range(300))) == list(range(300))  # the server is now known to be quick
    site.hold(client, gate)
    queued = submit()
    wait_for(lambda: site.queue("ONE")["depth"] == len(queued))
    site.write(gate)
    return queued


def test_one_slow_request_holds_up_none_of_thousands(shared, client):
    quick = [client.submit("BOTH") for _ in range(3000)]
    slow = client.submit("SLOW", "long")
    quick += [client.submit("BOTH") for _ in range(3000)]
    assert all(pending.result() for pending in quick) and not slow.done()
    assert shared.queue("TWO")["depth"] == 0
    shared.write("long")
    assert slow.result()


def test_requests_behind_a_slow_one_still_wait_and_can_be_cancelled_expire_or_be_overtaken(shared, client):
    def submit():
        slow = client.submit("HOLD", "second")
        return [slow, *(client.submit("STAMP", n, timeout=2 if n == 7 else None) for n in range(20))]

    _, *queued = behind_a_gate(shared, client, "first", submit)
    wait_for(lambda: "second" in shared.journal())
    assert shared.queue("ONE")["depth"] == 20 and queued[3].cancel()
    urgent = client.submit("STAMP", "urgent", priority=90)
    assert verdict(queued[7].result) == ("TPETIME", "not_run")
    shared.write("second")
    assert urgent.result() < queued[19].result()
    ran = client.call("RAN")
    assert ran.index("urgent") <= 1 and [n for n in ran if n != "urgent"] == sorted({*range(20)} - {3, 7})


def test_errors_forwards_calls_and_large_data_pass_among_quick_requests(shared, client):
    pending = behind_a_gate(shared, client, "odd", lambda: [client.submit("ODD", n) for n in range(2000)])
    for number, each in enumerate(pending):
        if number % 50 == 0:
            assert verdict(each.result) == ("TPESVCFAIL", "failed")
        else:
            assert each.result() == (number if number % 50 < 3 else [number, bytes(number * 3)])
    sizes = [number * 37 % 5000 for number in range(2000)]
    assert list(map(len, client.map("ECHO", map(bytes, sizes)))) == sizes


def test_a_send_may_come_first_among_quick_calls(shared, client):
    def submit():
        client.send("MARK", "first-send")
        calls = [client.submit("ECHO", number) for number in range(40)]
        return [None, *calls]

    _, *calls = behind_a_gate(shared, client, "send", submit)
    assert [call.result() for call in calls] == list(range(40)) and "first-send" in shared.journal()
    assert not shared.events("supervisor_restarted")


def test_a_death_costs_only_the_request_that_was_running(shared, client):
    def submit():
        return [client.submit("DIE" if n == 30 else "MARK", f"near{n}") for n in range(100)]

    pending = behind_a_gate(shared, client, "death", submit)
    assert verdict(pending.pop(30).result) == ("TPESVCERR", "unknown")
    names = [each.result() for each in pending]
    assert [name for name in shared.journal() if name in names] == names


def test_a_request_that_waits_to_leave_with_others_leaves_though_nobody_waits(shared, client):
    for turn in range(3):
        assert len(list(client.map("PAIR", range(500)))) == 500
        client.submit("MARK", f"alone{turn}")
        wait_for(lambda: f"alone{turn}" in shared.journal())  # noqa: B023


def test_many_tasks_each_get_their_own_replies(shared):
    async def caller(client, number):
        return [await client.call("PAIR", [number, turn]) for turn in range(20)]

    async def main():
        async with poolmgr.AsyncClient(shared.home.address) as client:
            return await asyncio.gather(*(caller(client, number) for number in range(100)))

    assert asyncio.run(main()) == [[[number, turn] for turn in range(20)] for number in range(100)]
