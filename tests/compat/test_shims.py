"""Tuxedo's commands, from a shell."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.domains import REPOSITORY, wait_for


@pytest.fixture
def shell(site):
    site.run("shims", site.root / "t m")
    path = os.pathsep.join([str(site.root / "t m"), str(Path(sys.executable).parent), os.environ["PATH"]])
    site.env |= {
        "PATH": path,
        "PYTHONPATH": str(site.root / "t m"),
        "TUXCONFIG": str(site.root / "tuxconfig"),
    }

    def shell(script, status=0):
        done = subprocess.run(
            ["sh", "-c", script],
            cwd=site.folder,
            env=site.env,
            text=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    return shell


def test_the_bank(site, shell):
    shutil.copytree(
        REPOSITORY / "configs/bank",
        site.folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("tuxconfig"),
    )
    output = shell("./run.sh")
    assert (
        "opened 1234 at the north branch\nopened 7777 at the south branch\nmoving 30: 7777 now has 130\n"
        "moving 500: insufficient funds\n1234: +100\n1234: -30\n1234 has 70\n"
    ) in output
    assert "waiting for a teller: 0\nbank has stopped" in output and not site.homes
    assert "the south branch is open" in next(site.folder.glob("ULOG.*")).read_text()


def test_the_usual_flags(site, shell):
    site.configure("lab SRVGRP=A\nlab SRVGRP=B")
    shell("tmloadcf -n app.ubb && test ! -e $TUXCONFIG && tmloadcf -y - < app.ubb && cd / && tmboot -A")
    assert site.pids() == []
    assert shell("tmboot -q -g B") == "" and [it["group"] for it in site.servers()] == ["B"]
    assert "stop them first" in shell("tmboot -y && tmshutdown -A", 1) and len(site.pids()) == 2

    master, terminal = pty.openpty()
    sitting = site.start(
        program=[site.root / "t m/tmadmin"],
        stdin=terminal,
        stdout=terminal,
        env=site.env | {"HOME": str(site.root), "TERM": "dumb"},
    )
    shown = bytearray()
    wait_for(lambda: shown.extend(os.read(master, 999)) or b"> " in shown)
    os.write(master, b"printq\t\nq\n")
    assert sitting.wait(30) == 0 and b"# Queued" in os.read(master, 9999)
    assert "printqueue" in (site.root / ".poolmgr_history").read_text()
    for fd in (master, terminal):
        os.close(fd)

    assert "SRVGRP=B" in shell("tmshutdown -S -w 5 && tmunloadcf").replace('"', "") and site.pids() == []
    shell("echo n | tmshutdown", 1)
    assert "cannot honour -B" in shell("tmshutdown -y -B SITE2", 1) and site.homes
    assert "has stopped" in shell("tmshutdown -y -c")


def test_nothing_of_a_real_tuxedo_is_overwritten_or_run(site, shell):
    (site.root / "tuxconfig").write_bytes(b"\x00\x01")
    site.write("tmboot", "#!/bin/sh")
    site.configure("simpserv")
    (site.folder / "simpserv").write_bytes(b"\x7fELF\0libtux.so\0")
    (site.folder / "simpserv").chmod(0o755)
    assert "may be a real Tuxedo's" in shell("tmloadcf -y app.ubb", 1)
    assert "is not poolmgr's" in site.run("shims", ".", status=1).stderr
    assert "linked against Oracle's libtux" in site.run("boot", "app.ubb", status=1).stderr
