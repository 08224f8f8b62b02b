"""The application that the tests boot. It notes what it does in `journal`, and waits on files."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import poolmgr

client = poolmgr.Client()
VERSION = 1
ballast = []


def note(*words):
    with open("journal", "a") as journal:
        journal.write(" ".join(map(str, words)) + "\n")


def await_file(name):
    until = time.monotonic() + 100
    while not Path(name).exists() and time.monotonic() < until:
        time.sleep(0.005)


@poolmgr.on_start
def start(args):
    global options
    options = dict(word.partition("=")[::2] for word in args)
    note("starting", options.get("tag", "lab"), os.getpid())
    if Path(options.get("broken", "broken")).exists():
        raise ConnectionError("the database is down")
    if Path("slow").exists():
        await_file("go")
    if "gate" in options:
        await_file(options["gate"])
    if "needs" in options:
        client.call(options["needs"])


@poolmgr.on_stop
def stop():
    note("stopping", options.get("tag", "lab"), os.getpid())
    if "linger" in options:
        await_file(options["linger"])


@poolmgr.service
def ECHO(data):
    return data


@poolmgr.service
def WHO():
    return {
        "pid": os.getpid(),
        "version": VERSION,
        "uid": os.getuid(),
        "cwd": os.getcwd(),
        "argv": sys.argv[1:],
    }


@poolmgr.service
def WHO_BY_FILE():
    with poolmgr.Client("app.ubb") as by_file:
        return by_file.call("WHO")


@poolmgr.service
def MARK(name):
    note("ran", name, os.getpid())
    return name


@poolmgr.service
def SEEN(data):
    """[name, bytes that are all "x"]"""
    name, payload = data
    note("seen" if payload.count(b"x") == len(payload) else "altered", name)


@poolmgr.service
def HOLD(gate):
    """Runs until the file exists."""
    note("ran", gate, os.getpid())
    await_file(gate)
    return os.getpid()


@poolmgr.service
def SLEEP(seconds):
    time.sleep(seconds)
    return os.getpid()


@poolmgr.service
def SPIN(seconds):
    """Keeps the GIL throughout."""
    note("ran", "spin", os.getpid())
    ctypes.PyDLL(None).sleep(seconds)
    return os.getpid()


@poolmgr.service
def DIE(name):
    note("ran", name, os.getpid())
    os.kill(os.getpid(), signal.SIGKILL)


@poolmgr.service
def RISKY(name):
    return DIE(name) if name == "poison" else MARK(name)


@poolmgr.service
def WEDGE():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        ctypes.PyDLL(None).pause()


@poolmgr.service
def RAISE(text):
    raise LookupError(text)


@poolmgr.service
def REFUSE(data):
    raise poolmgr.ServiceFailure(data, rcode=7)


@poolmgr.service
def FORWARD(data):
    return poolmgr.Forward(*data)


@poolmgr.service
def NEST(data):
    """[gate, service, data]: passes the gate, then calls."""
    gate, *call = data
    if gate:
        HOLD(gate)
    try:
        return client.call(*call)
    except poolmgr.CallError as error:
        return [error.code, error.outcome]


@poolmgr.service
def BYTES(size):
    return bytes(size)


@poolmgr.service
def UNSENDABLE():
    return 1j


@poolmgr.service
def REQUEST():
    request = poolmgr.current_request()
    left = request.deadline and request.deadline - time.monotonic()
    return {"service": request.service, "priority": request.priority, "id": request.id, "left": left}


@poolmgr.service
def ENV(name):
    return os.environ.get(name)


@poolmgr.service
def PRINT(text):
    print(text)


@poolmgr.service
def GROW(size):
    ballast.append(b"x" * size)


@poolmgr.service
def DETACH():
    """A grandchild in a session of its own, with no environment, whose parent has gone."""
    script = "setsid env -i sleep 600 >/dev/null 2>&1 </dev/null & echo $!"
    return int(subprocess.check_output(["sh", "-c", script]))
