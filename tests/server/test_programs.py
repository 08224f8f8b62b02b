"""What an entry can run, and in what surroundings."""

import json
import os
import pwd
import signal

import psutil
import pytest
from support.domains import alive, failure, kill, verdict, wait_for


def test_files_modules_and_scripts_are_all_served(site):
    serve = "import poolmgr\n@poolmgr.service('{}')\ndef name(_): return __name__\n".format
    site.write("queue.py", serve("FILE"))
    site.write("acme/__init__.py")
    site.write("acme/shop.py", serve("MODULE"))
    site.write("script.py", serve("SCRIPT"))
    client = site.boot('queue\n"acme.shop"\n"script.py"')
    assert [client.call(name) for name in ("FILE", "MODULE", "SCRIPT")] == ["queue", "acme.shop", "__main__"]


def test_a_server_gets_its_arguments_folder_environment_and_aliases(site):
    site.write("env", "GREETING=hello\nBOTH=${GREETING} there\n")
    site.write("work/keep")
    client = site.boot('lab ENVFILE=env DIRECTORY=work CLOPT="-s WHO,ENV -s A,B:ECHO -- x=1 y"')
    assert {"argv": ["x=1", "y"], "cwd": str(site.folder / "work")}.items() <= client.call("WHO").items()
    assert [client.call("ENV", name) for name in ("BOTH", "APPDIR")] == ["hello there", str(site.folder)]
    assert client.call("A", 1) == client.call("B", 1) == 1
    assert verdict(client.call, "ECHO") == ("TPENOENT", "not_run")


@pytest.mark.parametrize(("preload", "imports"), [("Y", 1), ("N", 3)])
def test_preload_imports_once(site, preload, imports):
    site.write("app.py", "from lab import *\nnote('imported', 'app')\nprint('loading')")
    client = site.boot(f"app RQADDR=Q MIN=3 PRELOAD={preload}")
    assert len(site.journal("imported")) == imports and len(site.journal("starting")) == 3
    assert client.call("NEST", [None, "ECHO", 1]) == 1
    assert site.run("logs", "app").stdout.count("loading") == imports


def test_entries_with_equal_services_share_a_queue(site):
    site.write("twin.py", "from lab import *")
    client = site.boot("lab RQADDR=Q\ntwin RQADDR=Q")
    site.hold(client, "never", "never")
    assert [(queue["name"], queue["busy"]) for queue in site.status()["queues"]] == [("Q", 2)]


def test_output_is_tagged_rotated_and_safe_to_show(site):
    client = site.boot('lab\nlab SRVGRP=OWN CLOPT="-s SAY:PRINT -o own.out"', "LOGSIZE 1K")
    follower = site.start("logs", "lab", "--follow")
    next(line for line in follower.stdout if "is ready" in line)
    for number in range(100):
        client.call("PRINT", f"line {number} " + "x" * 100)
        next(line for line in follower.stdout if f"line {number} " in line) if number < 12 else None
    client.call("PRINT", "\x1b[2Jlast")
    assert "\\x1b[2Jlast" in next(line for line in follower.stdout if "last" in line)
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 0
    client.call("SAY", "elsewhere")
    assert (site.folder / "own.out").read_text() == "elsewhere\n"
    site.run("shutdown")
    assert len(list(site.folder.glob(".poolmgr/app/output/lab.log*"))) <= 5
    records = [
        json.loads(line) for line in site.run("logs", "lab", "-c", "app.ubb", "--json").stdout.splitlines()
    ]
    printed = [record for record in records if record["event"] == "output"]
    assert printed[-1]["source"].startswith("lab APP/1 [") and printed[-2]["message"].startswith("line 99")


def test_service_goes_on_when_logs_are_deleted_or_cannot_be_written(site):
    client = site.boot("lab")
    logs = [site.folder / ".poolmgr/app" / name for name in ("events.jsonl", "output/lab.log")]
    client.call("PRINT", "first")
    wait_for(logs[1].exists)
    for log in logs:
        log.unlink()
        log.symlink_to("/dev/full")
    failure(client.call, "RAISE", "unheard")
    for _ in range(4):  # more than a pipe holds
        client.call("PRINT", "x" * 50_000)
    for log in logs:
        log.unlink()
    client.call("PRINT", "again")
    wait_for(lambda: logs[1].exists() and "lines were lost" in logs[1].read_text())
    wait_for(lambda: logs[0].exists() and site.events("log_gap"))


def test_the_call_command(site):
    site.boot("lab")
    assert site.run("call", "ECHO", '{"a": [1, null]}', "--json").stdout == '{"a": [1, null]}\n'
    assert site.run("call", "ECHO", "-", input="é\n2").stdout == "é\n2\n"
    assert site.run("call", "BYTES", "3", "--json").stdout == '"\\u0000\\u0000\\u0000"\n'
    assert "not JSON" in site.run("call", "ECHO", "{", "--json", status=2).stderr
    assert 'TPESVCFAIL (failed): REFUSE failed, with rcode 7 and data "no"' in (
        site.run("call", "REFUSE", "no", status=1).stderr
    )
    assert "TPETIME" in site.run("call", "HOLD", "never", "-t", "50ms", status=1).stderr
    assert "soon" in site.run("call", "ECHO", "-t", "soon", status=2).stderr


DAEMON = """
    trap 'echo stopped by INT; exit 0' INT
    echo up in "$PWD" with "$1"
    while :; do sleep 0.05; done
"""


def test_a_command_is_supervised_like_a_server(site):
    site.write("work/daemon.sh", DAEMON)
    site.boot("""web COMMAND="sh daemon.sh '$HOME; a'" DIRECTORY=work STOPSIGNAL=INT""")
    (first,) = site.pids()
    kill(first)
    wait_for(lambda: site.pids(state="idle") not in ([], [first]))
    (second,) = site.pids()
    kill(site.status()["pid"])
    assert site.settled(1) == [second]
    site.run("restart", "web")
    assert not alive(second) and site.settled(1)
    site.run("shutdown")
    output = (site.folder / ".poolmgr/app/output/web.log").read_text()
    assert (
        output.count(f"up in {site.folder}/work with $HOME; a") == 3 and output.count("stopped by INT") == 2
    )


def test_a_command_that_exits_at_once_fails_the_boot(site):
    site.configure("""web COMMAND="sh -c 'echo no config >&2; exit 3'" """)
    errors = site.run("boot", "app.ubb", status=1).stderr
    assert "exited with status 3" in errors and "no config" in errors


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
@pytest.mark.transports
def test_servers_and_commands_run_as_their_user(site):
    site.write("who.py", "import os, poolmgr\npoolmgr.service('UID')(lambda: os.getuid())")
    client = site.boot('who USER=nobody PRELOAD=Y\nweb COMMAND="sleep 600" USER=nobody')
    nobody = pwd.getpwnam("nobody").pw_uid
    assert [psutil.Process(pid).uids().real for pid in site.pids()] == [nobody, nobody]
    kill(site.status()["pid"])
    assert client.call("UID") == nobody


@pytest.mark.transports
def test_background_threads_hear_of_a_shutdown_and_their_exception_is_a_crash(site):
    site.write(
        "app.py",
        """
        from lab import *

        @poolmgr.background
        def watch(stopping):
            while not stopping.wait(0.01):
                if Path("trip").exists():
                    Path("trip").unlink()
                    raise OSError("tripped")
            Path("open").touch()
        """,
    )
    client = site.boot("app")
    site.write("trip")
    assert "OSError: tripped" in wait_for(lambda: site.events("crash"))[0]["detail"]
    (pending,) = site.hold(client, "open")
    site.run("shutdown")
    assert pending.result() and "status 0" in site.events("stopped")[0]["message"]
