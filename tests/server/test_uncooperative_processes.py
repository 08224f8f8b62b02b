"""Servers, keepers and templates that hang, stop, fork or die at a bad moment."""

import os
import signal

import psutil
import pytest
from support.domains import alive, failure, kill, wait_for

STUBBORN = """
import atexit, concurrent.futures, os, sys, threading, time, poolmgr
unclosed = open(f"unclosed-{os.getpid()}", "w")
pool = concurrent.futures.ThreadPoolExecutor()

@poolmgr.on_start
def start():
    unclosed.write("buffered")
    atexit.register(lambda: open(f"handled-{os.getpid()}", "w").close())
    threading.Thread(target=time.sleep, args=(3600,)).start()
    pool.submit(time.sleep, 3600)
    if os.path.exists("broken"):
        raise ConnectionError("the database is down")

poolmgr.service("PID")(lambda: os.getpid())

@poolmgr.service
def QUIT(hang):
    if hang:
        atexit.register(time.sleep, 3600)
    sys.exit(2)
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_server_exits_whatever_threads_and_exit_handlers_it_has(site, threads):
    site.write("app.py", STUBBORN)
    client = site.boot(f"app MAXDISPATCHTHREADS={threads} STOPWAIT=1h")
    first = client.call("PID")
    assert "exited with status 2" in failure(client.call, "QUIT", False, timeout=20).message
    assert failure(client.call, "QUIT", True, timeout=20).code == "TPESVCERR"
    last = client.call("PID")
    site.run("shutdown")
    assert site.events("stopped")[-1]["message"].endswith("exited with status 0")
    for pid in (first, last):
        assert (site.folder / f"unclosed-{pid}").read_text() == "buffered"
        assert (site.folder / f"handled-{pid}").exists()


def test_a_failed_start_is_reported_though_a_thread_runs(site):
    site.write("app.py", STUBBORN)
    site.write("broken")
    site.configure("app STARTWAIT=1h")
    assert "the database is down" in site.run("boot", "app.ubb", status=1).stderr


FORKING = """
import os, sys, poolmgr

def fork(how):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if how == "raise":
        raise OSError("no such tool")
    if how == "exit":
        sys.exit(7)

def noting(place):
    def hook():
        statuses = []
        for how in ("return", "raise", "exit"):
            if (status := fork(how)) is None:
                return
            statuses.append(status)
        with open("journal", "a") as journal:
            print("ran", f"{place}:{''.join(map(str, statuses))}", file=journal)
    return hook

poolmgr.on_start(noting("start"))
poolmgr.on_reload(noting("reload"))
poolmgr.on_stop(noting("stop"))
poolmgr.background(noting("background"))
poolmgr.service("FORK")(fork)

@poolmgr.service
async def ASYNC_FORK(how):
    return fork(how)

noting("import")()
"""


@pytest.mark.transports
@pytest.mark.parametrize("keywords", ["", "PRELOAD=Y MAXDISPATCHTHREADS=2"])
def test_a_forked_child_never_acts_as_its_server(site, keywords):
    site.write("app.py", FORKING)
    client = site.boot(f"app {keywords}")
    wait_for(lambda: "background:017" in site.journal())
    for service in ("FORK", "ASYNC_FORK"):
        assert [client.call(service, how) for how in ("return", "raise", "exit")] == [0, 1, 7]
    site.run("reload")
    site.run("shutdown")
    places = ("import", "start", "background", "reload", "stop")
    assert site.journal() == [f"{place}:017" for place in places]
    assert site.events("crash", "kill", "malformed") == []


def freeze(process):
    process.send_signal(signal.SIGSTOP)


def test_a_stopped_keeper_or_template_delays_nothing(site):
    client = site.boot("lab PRELOAD=Y STARTWAIT=1h STOPWAIT=1h", services="SLEEP SVCTIMEOUT=1")

    def freeze_both():
        keeper = psutil.Process(client.call("WHO")["pid"]).parent()
        freeze(keeper.parent())
        freeze(keeper)

    freeze_both()
    assert "SVCTIMEOUT" in failure(client.call, "SLEEP", 3600).message
    freeze_both()
    os.kill(site.pids()[0], signal.SIGKILL)
    wait_for(lambda: len(site.events("ready")) == 3)
    freeze_both()
    site.run("restart", "lab")
    freeze_both()
    site.run("shutdown")
    assert not site.processes()


def test_a_template_that_is_stopped_during_its_import_is_continued(site):
    site.write("app.py", "import os, signal\nos.kill(os.getpid(), signal.SIGSTOP)\nfrom lab import *")
    assert site.boot("app PRELOAD=Y STARTWAIT=1h").call("ECHO", 1) == 1


def test_a_stopped_keeper_ends_its_server_when_the_domain_is_killed(site):
    site.boot("lab")
    status, (server,) = site.status(), site.pids()
    for pid in (status["watchdog"], status["pid"], psutil.Process(server).ppid()):
        os.kill(pid, signal.SIGSTOP)
    kill(status["watchdog"])
    kill(status["pid"])
    wait_for(lambda: not site.processes())


def test_an_import_that_dies_is_noticed_though_its_helper_lives(site):
    site.write("app.py", "import os, time\nif os.fork() == 0:\n    time.sleep(3600)\nos._exit(3)")
    site.configure("app PRELOAD=Y STARTWAIT=1h")
    assert "exited with status 3" in site.run("boot", "app.ubb", status=1).stderr


WRAPPED = """
import pathlib, signal, sys, time

def on_signal(*_):
    time.sleep(0.2)
    pathlib.Path("flushed").touch()
    sys.exit()

signal.signal(signal.SIGINT, on_signal if sys.argv[1] == "polite" else signal.SIG_IGN)
pathlib.Path(sys.argv[1]).touch()
time.sleep(3600)
"""


def test_what_remains_behind_a_shell_gets_the_stop_signal_and_the_rest_of_stopwait(site):
    site.write("web.py", WRAPPED)
    site.write("start", "#!/bin/sh\npython web.py $1 &\nwait").chmod(0o755)
    site.boot("""
        polite COMMAND="start polite" STOPSIGNAL=INT STOPWAIT=1h
        deaf COMMAND="start deaf" STOPSIGNAL=INT STOPWAIT=500ms
    """)
    wait_for(lambda: (site.folder / "polite").exists() and (site.folder / "deaf").exists())
    programs = [child.pid for pid in site.pids() for child in psutil.Process(pid).children()]
    site.run("shutdown")
    assert (site.folder / "flushed").exists()
    assert [event["server"] for event in site.events("kill")] == ["deaf"]
    assert [alive(pid) for pid in programs] == [False, False]


UNSENDABLE = """
import poolmgr
from poolmgr.server.api import AtmiReturn

def changed_rcode():
    failure = poolmgr.ServiceFailure()
    failure.rcode = object()
    raise failure

def raises(text):
    raise ValueError(text)

CASES = {
    "large route": lambda: poolmgr.Forward("TRY", route=2**70),
    "small route": lambda: poolmgr.Forward("TRY", route=-(2**63) - 1),
    "surrogate route": lambda: poolmgr.Forward("TRY", route="\\ud800"),
    "surrogate service": lambda: poolmgr.Forward("\\udc80"),
    "large rcode": lambda: poolmgr.ServiceFailure(rcode=2**70),
    "changed rcode": changed_rcode,
    "tpreturn's rcode": lambda: AtmiReturn(None, 2**70, False, False),
    "surrogate message": lambda: raises("\\ud800"),
    "long message": lambda: raises("\\U0001f600" * 100_000),
}
poolmgr.service("TRY")(lambda case: list(CASES) if case is None else CASES[case]())
"""


@pytest.mark.transports
def test_a_value_that_no_header_can_carry_is_an_error_and_no_crash(site):
    site.write("app.py", UNSENDABLE)
    client = site.boot("app")
    errors = {case: failure(client.call, "TRY", case) for case in client.call("TRY")}
    assert {(error.code, error.outcome) for error in errors.values()} == {("TPESVCERR", "failed")}
    assert "must be a 64-bit number" in errors["large route"].message
    assert site.events("crash", "kill") == []
