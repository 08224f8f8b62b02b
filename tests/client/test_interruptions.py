"""Ctrl-C or the garbage collector can interrupt a client at any point."""

import signal
import subprocess
import sys
import threading

import pytest
from support.domains import failure, wait_for

pytestmark = pytest.mark.transports


def during(function, action):
    """Return a tracer that runs the action once, when a function of that name returns a value."""

    def trace(frame, event, result):
        if frame.f_code.co_name == function and event == "return" and result is not None:
            sys.settrace(None)
            action()
        return trace

    return trace


def test_an_interrupt_with_a_reply_half_read_ends_its_call(site):
    def interrupt():
        raise KeyboardInterrupt

    client = site.boot("lab")
    (pending,) = site.hold(client, "open")
    sys.settrace(during("recv_nowait", interrupt))
    with pytest.raises(KeyboardInterrupt):
        site.write("open")
        pending.result()
    assert failure(pending.result, 10).outcome == "unknown" and client.call("ECHO", 1) == 1


def test_a_map_that_is_collected_in_the_middle_of_a_call_is_cancelled(site):
    client = site.boot('lab RQADDR=Q CLOPT="-s HOLD"\nlab CLOPT="-s ECHO"')
    site.write("first")
    replies = client.map("HOLD", ["first", "open", "never", "never"])
    next(replies)

    def call():
        sys.settrace(during("recv_nowait", replies.close))
        client.call("ECHO")

    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    caller.join(20)
    assert not caller.is_alive()
    wait_for(lambda: site.queue()["depth"] == 0)


def test_a_paused_client_whose_answers_were_dropped_is_told(site):
    client = site.boot("lab RQADDR=Q", "MAXREPLYBYTES 64K")
    site.hold(client, "open")
    site.write(
        "paused.py",
        """
        import poolmgr
        client = poolmgr.Client()
        pending = [client.submit("BYTES", 4000) for _ in range(3000)]
        input()
        try:
            pending[-200].result(20)
        except poolmgr.CallError as error:
            print(error.code)
        for each in pending:
            try:
                each.result(20)
            except poolmgr.CallError:
                pass
        """,
    )
    paused = site.python("paused.py", stdin=subprocess.PIPE)
    wait_for(lambda: site.queue()["depth"] == 3000)
    paused.send_signal(signal.SIGSTOP)
    site.write("open")
    wait_for(lambda: site.queue()["done"] == 3001)
    paused.send_signal(signal.SIGCONT)
    assert paused.communicate("\n") == ("TPELIMIT\n", "")
