"""What a PRELOAD import has made outlasts each of its servers, and is cleaned up after the last."""

import json

import psutil
import pytest
from support.domains import alive, failure, kill, wait_for

APP = """
import atexit, logging, multiprocessing, os, sys, tempfile, time, weakref, poolmgr

def note(word):
    with open("journal", "a") as journal:
        print("ran", word, file=journal)

class Resource:
    def __del__(self, note=note, remove=os.remove):
        remove("resource")

open("resource", "w").close()
resource = Resource()
folder = tempfile.TemporaryDirectory(dir=".")
file = tempfile.NamedTemporaryFile(dir=".")
weakref.finalize(resource, note, "finalized")
atexit.register(note, "import-exit")
context = multiprocessing.get_context("fork")
manager = context.Manager()
shared = manager.dict(calls=0)
helper = context.Process(target=time.sleep, args=(3600,), daemon=True)
helper.start()
atexit.register(helper.terminate)
buffered = open("buffered", "a")
buffered.write("import ")
print("half a line", end="")
log = open("/dev/stdout", "w", buffering=1)

@poolmgr.on_start
def start():
    global own
    own = tempfile.TemporaryDirectory(dir=".")
    atexit.register(note, "server-exit")
    buffered.write("server ")

@poolmgr.service
def USE():
    shared["calls"] += 1
    print("written by a server", file=log)
    paths = [folder.name, file.name, "resource"]
    return {"calls": shared["calls"], "paths": paths, "own": own.name, "helper": helper.pid}

poolmgr.service("QUIT")(lambda: sys.exit(1))
"""


def present(site, paths):
    return [(site.folder / path).exists() for path in paths]


def test_a_server_cleans_up_only_its_own_and_the_template_the_rest(site):
    site.write("app.py", APP)
    client = site.boot("app PRELOAD=Y")
    first = client.call("USE")
    client.send("QUIT")
    wait_for(lambda: len(site.events("ready")) == 2)
    assert client.call("USE")["calls"] == 2
    assert present(site, [*first["paths"], first["own"]]) == [True, True, True, False]
    assert alive(first["helper"])
    assert site.journal() == ["server-exit"]
    site.run("shutdown")
    assert sorted(site.journal()) == ["finalized", "import-exit", "server-exit", "server-exit"]
    assert present(site, first["paths"]) == [False] * 3
    assert (site.folder / "buffered").read_text() == "import server server "
    output = (site.folder / ".poolmgr/app/output/app.log").read_text()
    assert (output.count("half a line"), output.count("written by a server")) == (1, 2)
    assert "Traceback" not in output


@pytest.mark.parametrize("victim", ["template", "supervisor"])
def test_the_helpers_of_an_import_last_as_long_as_its_servers(site, victim):
    site.write("app.py", APP)
    client = site.boot("app PRELOAD=Y")
    helper, (server,) = client.call("USE")["helper"], site.pids()
    template = psutil.Process(helper).ppid()
    kill(template if victim == "template" else site.status()["pid"])
    wait_for(lambda: not alive(template))
    assert site.settled(1) == [server]
    assert site.client().call("USE")["calls"] == 2
    kill(server)
    wait_for(lambda: len(site.events("crash")) == 1)
    assert site.client().call("USE")["calls"] == 1
    wait_for(lambda: not alive(helper))


def test_an_exit_handler_of_the_import_cannot_hold_up_a_shutdown(site):
    site.write("app.py", "import atexit, time\nfrom lab import *\natexit.register(time.sleep, 3600)")
    site.boot("app PRELOAD=Y STOPWAIT=1h")
    site.run("shutdown")
    assert not site.processes()


DRAWING = """
import os, numpy, poolmgr
unseeded, seeded = numpy.random.default_rng(), numpy.random.default_rng(42)

@poolmgr.on_start
def draw():
    with open(f"drawn-{os.getpid()}", "w") as file:
        print(numpy.random.random(), unseeded.random(), seeded.random(), file=file)
"""


def test_servers_do_not_share_numpys_random_state(site):
    site.write("app.py", DRAWING)
    site.boot("app PRELOAD=Y MIN=3")
    rows = [(site.folder / f"drawn-{pid}").read_text().split() for pid in site.pids()]
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [3, 3, 1]


PROCESS_POOLS = """
import concurrent.futures, multiprocessing, os, poolmgr

multiprocessing.set_start_method("fork")  # any other would import this module again, pools and all

def initialize(word):
    global greeting
    greeting = word

def work(number):
    return [number, greeting, os.getppid()]

arguments = {"initializer": initialize, "initargs": ["hello"]}
unused = concurrent.futures.ProcessPoolExecutor(1, **arguments)
used = concurrent.futures.ProcessPoolExecutor(1, **arguments)
used.submit(int).result()
pool = multiprocessing.Pool(1, **arguments)
with multiprocessing.Pool(1) as closed_pool, concurrent.futures.ProcessPoolExecutor(1) as closed_executor:
    pass

@poolmgr.service
def WORK(number):
    results = [executor.submit(work, number).result(10) for executor in (unused, used)]
    return os.getpid(), [*results, pool.apply_async(work, [number]).get(10)]

poolmgr.service("CLOSED_POOL")(lambda: closed_pool.apply(int))
poolmgr.service("CLOSED_EXECUTOR")(lambda: closed_executor.submit(int).result())
"""


def test_each_server_gets_its_own_copy_of_a_process_pool_that_the_import_made(site):
    site.write("app.py", PROCESS_POOLS)
    client = site.boot("app RQADDR=Q MIN=2 PRELOAD=Y")
    replies = list(client.map("WORK", range(20)))
    for number, (server, results) in enumerate(replies):
        assert results == [[number, "hello", server]] * 3
    assert sorted({server for server, _ in replies}) == site.pids()
    assert "Pool not running" in failure(client.call, "CLOSED_POOL").message
    assert "after shutdown" in failure(client.call, "CLOSED_EXECUTOR").message
    site.run("shutdown")
    assert site.events("crash", "kill") == []
    output = site.run("logs", "app", "-c", "app.ubb", "--json").stdout.splitlines()
    assert [line for line in output if json.loads(line)["event"] == "output"] == []


def test_a_server_starts_a_fork_server_of_its_own_though_the_import_had_one(site):
    site.write(
        "app.py",
        """
        import concurrent.futures, multiprocessing, poolmgr
        executor = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))
        executor.submit(int).result()
        poolmgr.service("ABS")(lambda number: executor.submit(abs, number).result(10))
        """,
    )
    assert site.boot("app PRELOAD=Y").call("ABS", -3) == 3
