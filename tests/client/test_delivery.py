"""What a client has sent arrives whole, and its own failures are told truthfully."""

import asyncio
import contextlib
import os
import signal
import time
import warnings
from collections import Counter

import pytest
from support.domains import failure, kill, verdict, wait_for

import poolmgr

pytestmark = pytest.mark.transports

SUBMIT = "for n in range(600): {wait}client.submit('SEEN', [sys.argv[1], b'x' * (3_000_000 >> n)])"
SCRIPTS = {
    "closed": f"with poolmgr.Client() as client:\n  {SUBMIT}\nos._exit(0)",
    "open": f"client = poolmgr.Client()\n{SUBMIT}",
    "discarded": f"client = poolmgr.Client()\n{SUBMIT}\ndel client",
    "raised": f"client = poolmgr.Client()\n{SUBMIT}\nsys.exit()",
    "atexit": f"def last():\n  {SUBMIT}\natexit.register(last)\n"
    "client = poolmgr.Client()\nclient.call('ECHO')",
    "child": f"def work():\n  {SUBMIT}\nclient = poolmgr.Client()\n"
    "multiprocessing.get_context('fork').Process(target=work).start()",
    "pool": f"def work(_):\n  {SUBMIT}\nclient = poolmgr.Client()\n"
    "with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(work, [1])",
    "async-closed": f"async def main():\n async with poolmgr.AsyncClient() as client:\n  {SUBMIT}\n"
    "asyncio.run(main())\nos._exit(0)",
    "async-open": f"async def main():\n  client = poolmgr.AsyncClient()\n  {SUBMIT}\nasyncio.run(main())",
}


@pytest.fixture(scope="module")
def client(shared):
    return shared.boot("lab RQADDR=Q MIN=2")


@contextlib.contextmanager
def paused(site):
    supervisor = site.status()["pid"]
    os.kill(supervisor, signal.SIGSTOP)
    try:
        yield supervisor
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, signal.SIGCONT)


def test_submitted_requests_run_whole_however_the_script_ends(shared, client):
    imports = "import asyncio, atexit, multiprocessing, os, sys, poolmgr\n"
    scripts = [
        shared.python("-c", imports + code.format(wait="await " * name.startswith("async")), name)
        for name, code in SCRIPTS.items()
    ]
    assert [(script.communicate(), script.returncode) for script in scripts] == [(("", ""), 0)] * len(SCRIPTS)
    wait_for(lambda: {server["state"] for server in shared.servers()} == {"idle"})
    assert Counter(shared.journal("seen")) == dict.fromkeys(SCRIPTS, 600)


def test_a_child_that_a_service_forks_delivers_its_requests_and_writes_its_own_files(site):
    site.write(
        "forks.py",
        """
        from lab import *
        @poolmgr.service
        def FORK():
            inherited = open("parent", "w")
            inherited.write("once")
            if os.fork():
                return os.wait()[1]
            own = open("child", "w")
            own.write("written")
            for _ in range(500):
                client.submit("MARK", "forked")
            sys.exit()
        """,
    )
    assert site.boot("forks").call("FORK") == 0
    assert [(site.folder / name).read_text() for name in ("parent", "child")] == ["once", "written"]
    wait_for(lambda: site.journal().count("forked") == 500)


def test_close_returns_while_the_supervisor_is_paused_and_the_requests_still_run(shared, client):
    own = shared.client()
    own.call("ECHO")
    with paused(shared):
        pending = [own.submit("MARK", "unhurried") for _ in range(1000)]
        own.close()
    assert verdict(pending[-1].result) == ("TPEBADDESC", "unknown")
    wait_for(lambda: shared.journal().count("unhurried") == 1000)


def test_errors_that_nobody_collected_are_warned_of_once(shared, client):
    own = shared.client()
    collected, _, _ = (own.submit("NOPE") for _ in range(3))
    own.submit("ECHO")
    failure(collected.result)
    with pytest.warns(RuntimeWarning, match=r"2 submitted request\(s\) did not run.*NOPE: TPENOENT"):
        own.close()
    with warnings.catch_warnings(action="error"):
        failure(list, own.map("NOPE", range(5)))
        own.close()


def test_a_script_whose_requests_were_lost_with_the_domain_says_so(site):
    site.boot("lab")
    code = (
        "import poolmgr; c = poolmgr.Client(); c.call('ECHO'); print(); input(); c.submit('MARK', 1); print()"
    )
    script = site.python("-u", "-c", code, stdin=-1)
    script.stdout.readline()
    watchdog = site.status()["watchdog"]
    with paused(site) as supervisor:
        print(file=script.stdin, flush=True)
        script.stdout.readline()
        kill(watchdog)
        kill(supervisor)
    assert "1 submitted request(s) did not run, or may not have" in script.communicate()[1]


def test_a_timeout_in_the_middle_of_a_large_request_ends_no_other_call(shared, client):
    async def both():
        async with poolmgr.AsyncClient(shared.home.address) as other:
            kept = await other.submit("HOLD", "spared")
            wait_for(lambda: shared.journal().count("spared") == 2)
            with paused(shared):
                errors = await asyncio.gather(
                    other.call("SEEN", ["late", bytes(20_000_000)], timeout=0.1),
                    asyncio.to_thread(client.call, "SEEN", ["late", bytes(20_000_000)], timeout=0.1),
                    return_exceptions=True,
                )
            assert [error.code for error in errors] == ["TPETIME"] * 2
            shared.write("spared")
            assert await kept.result() and await other.call("ECHO", 1) == 1

    (held,) = shared.hold(client, "spared")
    asyncio.run(both())
    assert held.result() and client.call("ECHO", 1) == 1 and "late" not in shared.journal("altered")


def test_a_route_beyond_64_bits_ends_no_other_call(shared, client):
    (held,) = shared.hold(client, "routed")
    with pytest.raises(ValueError, match="64-bit"):
        client.call("ECHO", route=2**70)
    shared.write("routed")
    assert held.result()


def test_a_client_that_is_out_of_descriptors_says_so(shared, client):
    script = shared.write(
        "crowded.py",
        """
        import asyncio, os, resource, poolmgr
        from poolmgr import AsyncClient, Client
        loop = asyncio.new_event_loop()
        resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
        for call in (Client().call, lambda name: loop.run_until_complete(AsyncClient().call(name))):
            taken = []
            try:
                while True:
                    taken.append(os.dup(0))
            except OSError:
                pass
            while True:
                try:
                    print(call("ECHO"))
                    break
                except poolmgr.CallError as error:
                    print(error)
                os.close(taken.pop())
            os.closerange(min(taken), max(taken))
        """,
    )
    out, errors = shared.python(script).communicate()
    lines = Counter(line.partition(" (raise")[0] for line in out.splitlines())
    refusal = "TPESYSTEM (not_run): this process cannot open a connection: Too many open files"
    assert lines.keys() == {"None", refusal} and lines["None"] == 2 and not errors


@pytest.mark.parametrize("count", [30_000, pytest.param(100_000, marks=pytest.mark.soak)])
def test_calls_that_expire_together_are_all_not_run(site, count):
    client = site.boot("lab RQADDR=Q")
    site.hold(client, "never")
    deadline = time.monotonic() + count / 15_000
    pending = [client.submit("MARK", 1, timeout=max(0, deadline - time.monotonic())) for _ in range(count)]
    assert {verdict(each.result) for each in reversed(pending)} == {("TPETIME", "not_run")}
