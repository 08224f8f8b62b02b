"""Tuxedo's queues and events, with qmadmin."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support.domains import kill, wait_for

from poolmgr import atmi as t
from poolmgr.compat.qmadmin import QueueAdminSession
from poolmgr.errors import Error

SERVER = r"""
import os
import sys
import time

from poolmgr import atmi as t


def note(*words):
    with open("journal", "a") as journal:
        print(*words, file=journal)


class Server:
    def tpsvrinit(self, args):
        for name in "UPPER FAIL PICKY HOLD HEAR DIE".split():
            t.tpadvertise(name)
        t.tpsubscribe(r"shop\.(sold|lost)", None, t.TPEVCTL(t.TPEVSERVICE, "HEAR"))
        return 0

    def UPPER(self, data):
        t.tpreturn(t.TPSUCCESS, 7, data.upper())

    def FAIL(self, data):
        note("failed", data)
        t.tpreturn(t.TPFAIL, 9, "no " + data)

    PICKY = FAIL

    def HOLD(self, gate):
        note("held", gate)
        while not os.path.exists(gate):
            time.sleep(0.005)
        t.tpreturn(t.TPSUCCESS, 3, gate)

    def HEAR(self, data):
        note("heard", data)
        t.tpreturn(t.TPSUCCESS, 0, {})

    def DIE(self, data):
        os._exit(1)


t.run(Server(), sys.argv)
"""
SET_UP = """
crdl QUE 0 400
qspacecreate -n 100B
SPACE
62839
100
6
4
9
3
ERRORS
y
16
qopen SPACE
qcreate
FIFO
fifo
none
0
0
80%
0%

qcr RANKED priority,time none 0 0 100% 0% ''
qcr FAIL fifo none 2 0 100% 0% ""
qcr PICKY fifo none 2 0 100% 0% ""
"""
for name in ("UPPER", "HOLD", "REPLIES", "ERRORS", "NEWS"):
    SET_UP += f"qcr {name} time none 0 0 100% 0% -\n"
WAITER = """
from poolmgr import atmi as t
t.tpdequeue("SPACE", "FIFO", t.TPQCTL(t.TPQWAIT), t.TPNOTIME)
"""


@pytest.fixture(scope="module")
def site(shared):
    shared.write("server.py", SERVER)
    qmadmin = [sys.executable, "-m", "poolmgr.cli.tm", "qmadmin", "QUE"]
    subprocess.run(qmadmin, input=SET_UP, text=True, cwd=shared.folder, env=shared.env, check=True)
    shared.boot(
        """
        "server.py" SRVGRP=APP
        TMQUEUE SRVGRP=Q CLOPT="-s SPACE:TMQUEUE -s ALIAS:TMQUEUE --"
        TMQFORWARD SRVGRP=Q CLOPT="-- -i 2 -q UPPER,FAIL,HOLD"
        TMQFORWARD SRVGRP=Q CLOPT="-- -d -q PICKY"
        TMQUEUE SRVGRP=BARE CLOPT="-s BARE:TMQUEUE"
        TMQFORWARD SRVGRP=BARE CLOPT="-- -q UPPER"
        TMUSREVT SRVGRP=APP
        TMSYSEVT SRVGRP=APP
        *GROUPS
        APP GRPNO=1
        Q GRPNO=2 OPENINFO="TUXEDO/QM:QUE:SPACE"
        BARE GRPNO=3 OPENINFO="TUXEDO/QM:missing:BARE"
        """
    )
    shared.env["TUXCONFIG"] = str(shared.file)
    with mock.patch.dict(os.environ, shared.env):
        t.tpterm()
        yield shared
        t.tpterm()


def put(queue, data, flags=0, space="SPACE", **fields):
    return t.tpenqueue(space, queue, t.TPQCTL(flags, **fields), data)


def get(queue, flags=0, space="SPACE", **fields):
    return t.tpdequeue(space, queue, t.TPQCTL(flags, **fields))


def code(kind, call, *args, **fields):
    with pytest.raises(kind) as caught:
        call(*args, **fields)
    return caught.value.code


def is_empty(queue):
    return code(t.QmException, get, queue) == t.QMENOMSG


def is_watched(site):
    return site.status()["system"][0]["state"] == "busy"


def test_the_order_is_the_one_that_qmadmin_gave(site):
    for space, queue, order in [("ALIAS", "FIFO", "abc"), ("SPACE", "RANKED", "bca"), ("BARE", "ANY", "bca")]:
        for data, priority in zip("abc", (10, 90, 90), strict=True):
            put(queue, data, t.TPQPRIORITY, space, priority=priority)
        taken = {data: ctl.priority for ctl, data in [get(queue, 0, space) for _ in order]}
        assert "".join(taken) == order and taken["a"] == 10


def test_a_message_is_found_by_its_ids(site):
    first = put("FIFO", b"\0")
    put("FIFO", {"N": 1}, t.TPQCORRID | t.TPQREPLYQ, corrid="mine", replyqueue="BACK", urcode=4)
    last = put("FIFO", "last")
    assert get("FIFO", t.TPQPEEK)[0].msgid == first.msgid
    assert site.status()["warnings"] == []
    assert len(json.loads(site.run("message", "list", "/Q/SPACE/FIFO", "--json").stdout)) == 3
    ctl, data = get("FIFO", t.TPQGETBYCORRID, corrid="mine")
    assert (data, ctl.corrid, ctl.replyqueue, ctl.urcode) == ({"N": [1]}, "mine", "BACK", 4)
    assert ctl.flags & t.TPQREPLYQ and not ctl.flags & t.TPQFAILUREQ
    assert code(t.QmException, get, "RANKED", t.TPQGETBYMSGID, msgid=last.msgid) == t.QMENOMSG
    assert get("FIFO", t.TPQGETBYMSGID, msgid=last.msgid)[1] == "last"
    assert get("FIFO")[1] == b"\0" and is_empty("FIFO")


def test_bad_requests_get_their_diagnostics(site):
    ctl = t.TPQCTL()
    assert code(t.QmException, t.tpenqueue, "SPACE", "NONE", ctl, "") == ctl.diagnostic == t.QMEBADQUEUE
    assert code(t.XatmiException, put, "FIFO", "", 0, "NOWHERE") == t.TPENOENT
    assert code(t.XatmiException, get, "") == t.TPEINVAL
    assert code(t.QmException, put, "FIFO", "", t.TPQPRIORITY, priority=101) == t.QMEINVAL
    assert code(t.QmException, put, "FIFO", "", t.TPQCORRID, corrid="x" * 33) == t.QMEINVAL
    assert code(t.QmException, put, "FIFO", "", t.TPQTOP) == t.QMEINVAL
    assert code(t.QmException, put, "FIFO", "", t.TPQEXPTIME_REL, exp_time=5) == t.QMERELEASE
    assert code(t.QmException, get, "FIFO", t.TPQGETBYMSGID, msgid="x") == t.QMEBADMSGID


def test_a_delayed_message_ends_a_wait_when_it_is_due(site):
    began = time.monotonic()
    put("FIFO", "never", t.TPQTIME_ABS, "BARE", deq_time=int(time.time()) + 3600)
    put("FIFO", "soon", t.TPQTIME_REL, "BARE", deq_time=0.2)
    assert get("FIFO", t.TPQWAIT, "BARE")[1] == "soon" and time.monotonic() - began >= 0.2


def test_a_waiter_that_has_gone_takes_nothing(site):
    waiter = site.python("-c", WAITER)
    wait_for(lambda: is_watched(site))
    waiter.kill()
    waiter.wait()
    t.tpsblktime(50, t.TPBLK_NEXT | t.TPBLK_MILLISECOND)
    assert code(t.XatmiException, get, "FIFO", t.TPQWAIT) == t.TPETIME
    put("FIFO", "kept")
    assert get("FIFO")[1] == "kept"


def test_a_wait_outlasts_the_system_server(site):
    wait_for(lambda: not is_watched(site))
    waiter = site.python("-c", WAITER)
    wait_for(lambda: is_watched(site))
    kill(pid := site.status()["system"][0]["pid"])
    wait_for(lambda: site.status()["system"][0]["pid"] != pid)
    put("FIFO", "after")
    assert waiter.wait(30) == 0 and is_empty("FIFO")


def test_each_message_goes_to_one_of_several_waiters(site):
    def take(_):
        try:
            return [get("FIFO", t.TPQWAIT)[1] for _ in range(5)]
        finally:
            t.tpterm()

    with ThreadPoolExecutor(4) as threads:
        shares = threads.map(take, range(4))
        for number in range(20):
            put("FIFO", str(number))
        assert sorted(int(it) for share in shares for it in share) == list(range(20))


@pytest.mark.parametrize(
    ("space", "data"), [("SPACE", "tea"), ("BARE", "x" * 200_000)], ids=["small", "large"]
)
def test_a_forwarded_message_is_answered_on_its_reply_queue(site, space, data):
    put("UPPER", data, t.TPQCORRID | t.TPQREPLYQ, space, corrid="8", replyqueue="REPLIES")
    ctl, reply = get("REPLIES", t.TPQGETBYCORRID | t.TPQWAIT, space, corrid="8")
    assert (reply, ctl.urcode) == (data.upper(), 7)


def test_a_failure_is_retried_and_then_reported_and_moved(site):
    sent = put("FAIL", "a", t.TPQFAILUREQ, failurequeue="REPLIES")
    ctl, reply = get("REPLIES", t.TPQWAIT)
    assert (reply, ctl.urcode, site.journal("failed")) == ("no a", 9, ["a"] * 3)
    ctl, data = get("ERRORS")
    assert (data, ctl.msgid) == ("a", sent.msgid)

    put("PICKY", "b", t.TPQFAILUREQ, failurequeue="REPLIES")
    assert get("REPLIES", t.TPQWAIT)[1] == "no b" and site.journal("failed").count("b") == 1
    assert is_empty("ERRORS") and is_empty("REPLIES")


def test_events_reach_services_and_queues(site):
    handle = t.tpsubscribe(".*", None, t.TPEVCTL(t.TPEVQUEUE, "SPACE", "NEWS"))
    for name in ("shop.sold.out", "shop.sold"):
        t.tppost(name, name)
    assert wait_for(lambda: site.journal("heard")) == ["shop.sold"]
    assert [get("NEWS")[1], get("NEWS")[1]] == ["shop.sold.out", "shop.sold"]
    assert t.tpunsubscribe(-1) == 1 and code(t.XatmiException, t.tpunsubscribe, handle) == t.TPEINVAL
    t.tppost("shop.closed", {})
    assert is_empty("NEWS")

    service = t.TPEVCTL(t.TPEVSERVICE, "HEAR")
    for bad in [("(", None, service), ("a", "N > 1", service), ("a", None, None), ("a", None, t.TPEVCTL())]:
        assert code(t.XatmiException, t.tpsubscribe, *bad) == t.TPEINVAL
    assert code(t.XatmiException, t.tppost, ".SysServerDied", {}) == t.TPEINVAL


def test_a_reply_and_a_subscription_outlast_the_supervisor(site):
    t.tpsubscribe(r"\.SysServerD.*", None, t.TPEVCTL(t.TPEVQUEUE, "SPACE", "NEWS"))
    t.tpsubscribe(".*", None, t.TPEVCTL(t.TPEVQUEUE, "SPACE", "FIFO"))
    put("HOLD", "gate", t.TPQREPLYQ, replyqueue="REPLIES")
    wait_for(lambda: site.journal("held"))
    kill(site.status()["pid"])
    site.write("gate")
    ctl, reply = get("REPLIES", t.TPQWAIT)
    assert (reply, ctl.urcode, site.journal("held")) == ("gate", 3, ["gate"]) and is_empty("REPLIES")

    t.tpacall("DIE", "", t.TPNOREPLY)
    event = get("NEWS", t.TPQWAIT)[1]
    assert (event["TA_EVENT_NAME"], event["TA_SRVGRP"]) == ([".SysServerDied"], ["APP"]) and is_empty("FIFO")


def test_qmadmin_refuses_what_it_cannot_do(tmp_path):
    def no_answer(_):
        raise EOFError

    session = QueueAdminSession(str(tmp_path / "QUE"), no_answer)
    session.perform("qspc S 1 1 1 1 1 1 E y 16")
    for line, problem in [
        ("qcr A fifo none 0 0 1% 0% ''", "use qopen first"),
        ("qo T", "no queue space T"),
        ("qspc S 1 1 1 1 1 1 E y 16", "exists already"),
        ("qcr A lifo none 0 0 1% 0% ''", "the order lifo"),
        ("qcr A fifo none x 0 1% 0% ''", "whole number"),
        ("qcr A fifo", "the input ended"),
        ("qscan", "does not support"),
    ]:
        with pytest.raises(Error, match=problem):
            session.perform(line)
    (tmp_path / "QUE").write_bytes(b"\0real")
    with pytest.raises(Error, match="may be a real Tuxedo's"):
        session.perform("crdl QUE 0 100")
    assert (tmp_path / "QUE").read_bytes() == b"\0real"
