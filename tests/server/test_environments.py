"""PYTHON, EACH and a src/ layout, in a real domain."""

import json
import shutil
from pathlib import Path

import pytest
from support.domains import REPOSITORY, alive, kill, wait_for
from support.virtualenvs import make_virtualenv

MODEL = """
import importlib.util, multiprocessing, os, shutil, subprocess, sys
import poolmgr

@poolmgr.service
def FACTS(_):
    names = ["psutil", "setproctitle", "click", "pydantic", "pytest", "bench", "only_here", "ubb.keywords"]
    found = [name for name in names if importlib.util.find_spec(name)]
    return [sys.prefix, shutil.which("python"), poolmgr.__file__, found]

def nested(_):
    with poolmgr.Client() as client:
        return [sys.prefix, client.call("HELLO")]

@poolmgr.service
async def NESTED(_):
    async with poolmgr.AsyncClient() as client:
        return await client.call("HELLO")

@poolmgr.service
def CHILD(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(nested, [None])

@poolmgr.service
def DETACH(_):
    return [os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid]
"""
DEVICE = """
import os, pathlib, poolmgr
AT_IMPORT = os.environ["GPU"]

@poolmgr.on_start
def note():
    pathlib.Path(f"gpu.{os.getpid()}").write_text(AT_IMPORT)
"""
SERVERS = """
    "only_here.model" PYTHON="ml/bin/python"
    "acme.shop"
    device PRELOAD=Y MIN=2 EACH="GPU=0,1" PYTHON="ml/bin/python"
    tool COMMAND="python tool.py" EACH="GPU=7" PYTHON="ml/bin/python"
"""
TOOL = """
import os, pathlib, signal, sys, poolmgr
pathlib.Path("tool.out").write_text(f"{sys.prefix} {os.environ['GPU']} {poolmgr.Client.__name__}")
signal.pause()
"""


@pytest.fixture(scope="module")
def client(shared):
    packages = make_virtualenv(shared.folder / "ml")
    shared.write(packages / "poolmgr/__init__.py", "raise RuntimeError('another version')")
    shared.write(packages / "only_here/__init__.py")
    shared.write(packages / "only_here/model.py", MODEL)
    shared.write("src/acme/shop.py", "import poolmgr\npoolmgr.service('HELLO')(lambda _: 'hello')")
    shared.write("device.py", DEVICE)
    shared.write("tool.py", TOOL)
    return shared.boot(SERVERS, 'ENVIRONMENT "PYTHONPATH=${APPDIR}/src"')


def test_a_server_has_its_own_packages_and_only_the_code_of_poolmgr(shared, client):
    prefix, own = shared.folder / "ml", str(REPOSITORY / "poolmgr/__init__.py")
    assert client.call("FACTS") == [str(prefix), f"{prefix}/bin/python", own, ["only_here", "ubb.keywords"]]
    assert client.call("NESTED") == "hello"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_its_children_can_call_services(shared, client, method):
    assert client.call("CHILD", method) == [str(shared.folder / "ml"), "hello"]


def test_its_keeper_ends_its_descendants(client):
    server, child = client.call("DETACH")
    kill(server)
    wait_for(lambda: not alive(child))
    assert client.call("DETACH")[0] != server


def test_a_command_runs_in_the_environment(shared, client):
    output = shared.folder / "tool.out"
    assert wait_for(lambda: output.exists() and output.read_text()) == f"{shared.folder}/ml 7 Client"


def test_a_preloaded_program_is_imported_with_each_value(shared, client):
    def held():
        wait_for(lambda: len(shared.servers(name="device", state="idle")) == 2)
        servers = shared.servers(name="device")
        return [(it["each"], (shared.folder / f"gpu.{it['pid']}").read_text()) for it in servers]

    assert held() == [("0", "0"), ("1", "1")]
    (pid,) = shared.pids(name="device", each="1")
    kill(pid)
    wait_for(lambda: pid not in shared.pids())
    assert held() == [("0", "0"), ("1", "1")]


def test_an_installed_poolmgr_lends_none_of_its_neighbours(site):
    installed = make_virtualenv(site.root / "main")
    for package in ("poolmgr", "ubb"):
        shutil.copytree(REPOSITORY / package, installed / package)
    make_virtualenv(site.root / "ml", modules=())
    probe = "import importlib.util as u, json, poolmgr, ubb.lexer as l; "
    probe += "print(json.dumps([poolmgr.__file__, l.__file__, u.find_spec('zmq')]))"
    env = site.env | {"PYTHONPATH": str(installed / "poolmgr/lent")}
    output = site.start("-c", probe, program=[site.root / "ml/bin/python"], env=env).communicate()[0]
    *files, neighbour = json.loads(output)
    assert [Path(file).parents[1] for file in files] == [installed] * 2 and neighbour is None
