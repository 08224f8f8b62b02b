"""`poolmgr dev`, on real files and a real terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import termios

import pytest
from support.domains import alive, failure, wait_for

from poolmgr.cli.dev.file_watcher import FileWatcher
from poolmgr.cli.dev.sources import _compiles, check_syntax
from poolmgr.errors import Refused

APP = """
import os, time, poolmgr, words

@poolmgr.service
def WORD():
    print("asked for a word")
    return words.WORD + os.environ.get("SUFFIX", "")

@poolmgr.service
def FOREVER():
    print("running for ever")
    time.sleep(100)

@poolmgr.service
def PAUSE(number):
    breakpoint()
    return number
"""


class Output:
    def __init__(self, fd):
        self.fd, self.unread = fd, ""
        os.set_blocking(fd, False)

    def expect(self, text):
        def has_come():
            with contextlib.suppress(BlockingIOError):
                self.unread += os.read(self.fd, 2**16).decode()
            return text in self.unread

        try:
            wait_for(has_come)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in:\n{self.unread}") from None
        before, _, self.unread = self.unread.partition(text)
        return before


def test_saves_are_applied_and_mistakes_are_survived(site):
    site.write("app.py", APP)
    site.write("words.py", "WORD = (")
    site.write("../app.env", "SUFFIX=")
    site.configure('app ENVFILE="../app.env" MIN=')
    dev = site.start("dev", "app.ubb", "-w", "0.1", stderr=subprocess.STDOUT)
    output = Output(dev.stdout.fileno())
    assert "app.ubb:" in output.expect("waiting for the next save")
    site.edit("app.ubb", "MIN=", "MIN=1")
    assert "SyntaxError" in output.expect("waiting for the next save")
    words = site.write("words.py", "WORD = 'one'")
    output.expect("app is ready: 1 server")
    client = site.client()
    assert client.call("WORD") == "one"
    output.expect("asked for a word")
    assert "app is already running; stop it" in site.run("dev", "app.ubb", status=1).stderr

    # This save is a rename, and keeps the size and the time by which Python checks its bytecode.
    endless = client.submit("FOREVER")
    output.expect("running for ever")
    draft = site.write("words.py.tmp", "WORD = 'two'")
    os.utime(draft, ns=(words.stat().st_atime_ns, words.stat().st_mtime_ns))
    draft.replace(words)
    output.expect("poolmgr: restarted")
    assert client.call("WORD") == "two"
    assert "a restart could not wait" in failure(endless.result).message

    for mistake, error in (("WORD = (", "SyntaxError"), ("WORD = nothing", "NameError")):
        site.write("words.py", mistake)
        assert error in output.expect("waiting for the next save")
        assert client.call("WORD") == "two"
    site.write("words.py", "WORD = 'three'")
    output.expect("poolmgr: restarted")
    site.write("../app.env", "SUFFIX=!")
    output.expect("poolmgr: reloaded")
    assert client.call("WORD") == "three!"

    endless = client.submit("FOREVER")
    output.expect("running for ever")
    dev.send_signal(signal.SIGINT)
    assert dev.wait(30) == 0
    assert site.processes() == []
    assert failure(endless.result).code == "TPESYSTEM"


def test_a_debugged_server_has_the_terminal_and_no_time_limit(site):
    site.write("app.py", APP)
    site.write("words.py", "WORD = 'one'")
    site.configure("app RQADDR=Q MIN=2", "BLOCKTIME 100ms", "PAUSE SVCTIMEOUT=100ms")
    keyboard, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    dev = site.start("dev", "app.ubb", "--debug", "app", "-w", "0", **streams)
    output = Output(keyboard)
    output.expect("app is ready: 1 server")
    client, (pid,) = site.client(), site.pids()
    paused = client.submit("PAUSE", 21)
    output.expect("(Pdb)")
    site.write("words.py", "WORD = 'two'")
    output.expect("waiting for app APP/1 to finish PAUSE")
    assert alive(pid)
    os.write(keyboard, b"p number * 1001\n")
    output.expect("21021")
    os.write(keyboard, b"continue\n")
    assert paused.result() == 21
    output.expect("poolmgr: restarted")

    paused = client.submit("PAUSE", 1)
    output.expect("(Pdb)")
    dev.send_signal(signal.SIGINT)
    assert dev.wait(30) == 0
    assert site.processes() == []
    assert failure(paused.result).code == "TPESYSTEM"
    assert termios.tcgetattr(terminal) == modes
    os.close(keyboard)
    os.close(terminal)


def test_only_sources_and_named_files_are_saves(site):
    site.write("env/pyvenv.cfg")
    linked = site.write("../elsewhere/linked.py")
    (site.folder / "linked.py").symlink_to(linked)
    with contextlib.closing(FileWatcher()) as watcher:
        watcher.watch([site.folder], [str(site.folder / "batch.yaml")], str(site.folder / "state"))
        assert watcher.poll() == set()
        for name in (".lab.py.swp", ".#lab.py", "lab.py~", "data.db", "env/a.py", "state/a.py", ".git/a.py"):
            site.write(name, "noise")
        for name in ("new/deep/module.py", "new/deep/module.py", "batch.yaml", "linked.py"):
            path = site.write(name, "saved")
            assert wait_for(watcher.poll) == {str(path)}
            assert watcher.poll() == set()


def test_a_source_that_the_application_writes_causes_no_endless_loop(site):
    watcher = FileWatcher()
    watcher.watch([site.folder], [], "")

    def restarts_again(text):
        site.write("generated.py", text)
        return bool(watcher.saved_during_restart())

    assert [restarts_again("same") for _ in range(2)] == [True, False]
    assert [restarts_again("x" * size) for size in range(4)] == [True, True, False, False]


def test_syntax_that_an_entrys_own_interpreter_accepts_is_no_error(site):
    path = str(site.write("new.py", "def ("))
    assert _compiles(sys.executable, __file__)
    with pytest.raises(Refused, match="has a syntax error"):
        check_syntax([path], {sys.executable})
    check_syntax([path], {"true"})  # This stands for a newer Python.
