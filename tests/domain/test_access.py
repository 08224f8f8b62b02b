"""Who may connect, and what is never shown."""

import json
import os
import pwd
import shutil

import pytest
from support.domains import failure, kill
from support.ports import free_port

pytestmark = pytest.mark.transports

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

# It imports first, since the other user may be unable to read this interpreter's files.
AS_NOBODY = """
import os, pwd, sys, poolmgr, poolmgr.client.blocking
from poolmgr.client import admin
from poolmgr.runtime import directory
nobody = pwd.getpwnam("nobody")
os.setgroups([]); os.setgid(nobody.pw_gid); os.setuid(nobody.pw_uid)
call = lambda: poolmgr.Client("app.ubb").call("ECHO", "let in")
command = lambda: admin.request(directory.find("app.ubb"), "status")
for attempt in (call, command):
    try:
        print(attempt())
    except poolmgr.Error as error:
        print(error)
"""


def as_nobody(site):
    output, errors = site.python("-c", AS_NOBODY).communicate()
    assert errors == ""
    return output.splitlines()


@needs_root
def test_perm_and_gid_let_another_user_call_but_never_command(site):
    site.boot("lab")
    call, command = as_nobody(site)
    assert call.startswith("TPEPERM (not_run)") and command.startswith("only root and the user who booted")
    site.configure("lab", f"PERM 0660 GID {pwd.getpwnam('nobody').pw_gid}")
    site.run("reload")
    os.chmod(site.home.control, 0o666)
    call, command = as_nobody(site)
    assert call == "let in" and command.startswith("only root and the user who booted")


def test_boot_refuses_an_open_network_address(site):
    site.configure("lab", 'LISTEN "tcp://0.0.0.0:5555"')
    assert "CURVE" in site.run("boot", "app.ubb", status=1).stderr
    assert site.processes() == []


def test_curve_admits_only_listed_keys(site):
    for name in ("domain", "friend", "stranger"):
        site.run("keygen", f"keys/{name}")
    assert "exists already" in site.run("keygen", "keys/domain", status=1).stderr
    keys, allowed = site.folder / "keys", site.folder / "allowed"
    assert (keys / "domain.key_secret").stat().st_mode & 0o777 == 0o600
    allowed.mkdir()
    shutil.copy(keys / "friend.key", allowed)
    address = f"tcp://127.0.0.1:{free_port()}"
    local = site.boot("lab", f'LISTEN "{address}" CURVEKEY "keys/domain.key_secret" CURVECLIENTS allowed')

    def client(name, server="domain"):
        return site.client(address, key=keys / f"{name}.key_secret", server_key=keys / f"{server}.key")

    for _ in range(2):
        assert client("friend").call("ECHO", 1) == local.call("ECHO", 1) == 1
        for refused in (client("stranger"), client("friend", server="stranger"), site.client(address)):
            error = failure(refused.call, "MARK", "intruder")
            assert (error.code, error.outcome) == ("TPEPERM", "not_run")
        kill(site.status()["pid"])
        site.settled(1)
    assert site.journal() == [] and "not in CURVECLIENTS" in site.events("turned_away")[0]["message"]
    shutil.copy(keys / "stranger.key", allowed)
    options = "-c", address, "--key", "keys/stranger.key_secret", "--server-key", "keys/domain.key"
    assert site.run("call", "ECHO", "welcome", *options).stdout == "welcome\n"
    site.edit("app.ubb", "domain.key_secret", "stranger.key_secret")
    site.run("reload")
    assert client("friend", server="stranger").call("ECHO", 2) == 2


def test_secrets_reach_no_log_or_report(site):
    site.write("env", "PASSWORD=hunter2")
    site.write(
        "app.ubb",
        """
        *GROUPS
        G GRPNO=1 OPENINFO="Oracle_XA:Acc=P/scott/hunter2"
        *SERVERS
        lab SRVGRP=G ENVFILE=env
        """,
    )
    results = [site.run(*command, "app.ubb") for command in (["check"], ["check", "--json"], ["boot"])]
    client = site.client()
    for service in ("REFUSE", "NOPE", "WEDGE"):
        failure(client.call, service, "hunter2", timeout=0.2)
    kill(site.pids()[0])
    site.write("env", "PASSWORD=hunter22")
    results += [
        site.run(*command) for command in (["reload"], ["status", "--json"], ["why"], ["logs", "lab"])
    ]
    shown = "".join(result.stdout + result.stderr for result in results)
    stored = [
        path.read_text() for path in site.root.rglob("*") if path.is_file() and path.parent != site.folder
    ]
    assert "hunter2" not in shown + json.dumps([stored, [process.cmdline() for process in site.processes()]])
