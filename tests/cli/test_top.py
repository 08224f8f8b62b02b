"""`poolmgr top` on a real domain, in a pipe and on a terminal."""

import os
import pty
import re
import select
import signal
import termios

import pytest
from support.domains import wait_for

from poolmgr.client import admin
from poolmgr.errors import Refused


class Terminal:
    def __init__(self, site):
        self.master, self.tty = pty.openpty()
        termios.tcsetwinsize(self.tty, (24, 80))
        self.modes = termios.tcgetattr(self.tty)
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self.tty)
        self.top = site.start("top", "--interval", "100ms", env=site.env | {"TERM": "xterm"}, **ends)
        self._unread = b""

    def expect(self, text):
        def shown():
            if select.select([self.master], [], [], 0)[0]:
                self._unread += os.read(self.master, 65536)
            return text.encode() in self._unread

        wait_for(shown)
        self._unread = self._unread.partition(text.encode())[2]

    def expect_restored(self):
        self.expect("\x1b[?25h\x1b[?1049l")
        assert termios.tcgetattr(self.tty) == self.modes


def test_piped_it_prints_once_and_on_a_terminal_it_outlasts_the_domain(site):
    site.hold(site.boot('lab RQADDR="Q" MIN=1 MAX=2 CLOPT="-A -p 1,60:5,10"'), "gate")
    terminal = Terminal(site)
    try:
        printed = site.run("top", "Q", "--interval", "100ms").stdout
        assert "\x1b" not in printed and printed.count("app is running") == 1
        assert re.search(
            rf"^lab +1 +{site.pids()[0]} Q +busy +0 +\d+% +\d+M \S+ HOLD$", printed, re.MULTILINE
        )

        terminal.expect("1 server (1 to 2), 1 busy")
        assert termios.tcgetattr(terminal.tty) != terminal.modes
        terminal.top.send_signal(signal.SIGTSTP)
        terminal.expect_restored()
        os.waitpid(terminal.top.pid, os.WUNTRACED)
        terminal.top.send_signal(signal.SIGCONT)
        site.write("gate")
        terminal.expect("0 busy")
        admin.send_nowait(site.home, {"command": "shutdown"})
        terminal.expect("The domain is down")
        os.write(terminal.master, b"q")
        terminal.expect_restored()
        assert terminal.top.wait(30) == 0
    finally:
        os.close(terminal.master)
        os.close(terminal.tty)


def test_a_watcher_does_not_wait_for_a_stuck_supervisor(site, monkeypatch):
    site.boot("lab")
    home, pid = site.home, site.status()["pid"]
    monkeypatch.setattr(admin, "_TIMEOUT", 0.1)
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(Refused, match="has not answered"):
            admin.request_promptly(home, "status")
    finally:
        os.kill(pid, signal.SIGCONT)
