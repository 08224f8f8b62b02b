"""A program's signals, output, modules and PATH, whatever the booting shell had."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support.domains import kill, wait_for

PYTHON_IGNORES = {signal.SIGPIPE, signal.SIGXFSZ}


def signals_in(status, field):
    mask = int(re.search(rf"{field}:\s*(\w+)", status)[1], 16)
    return {number for number in signal.valid_signals() if mask >> (number - 1) & 1}


def hostile_shell():
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.close(0)


def test_programs_start_with_default_signal_handling(site):
    site.write("rcmd", "#!/bin/sh\nexec cp /proc/self/status rcmd-status").chmod(0o755)
    site.configure('lab RCMD="rcmd"\nsleeper COMMAND="sleep 3600" STOPWAIT=1h')
    boot = site.start("boot", "--foreground", "app.ubb", preexec_fn=hostile_shell)
    assert site.home.is_running()
    wait_for(lambda: site.status() and site.events("booted"))
    (server,), (command,) = site.pids(name="lab"), site.pids(name="sleeper")
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (server, command)]
    kill(server)
    copy = site.folder / "rcmd-status"
    statuses.append(wait_for(lambda: copy.exists() and copy.read_text()))
    assert [signals_in(status, "SigIgn") for status in statuses] == [PYTHON_IGNORES, set(), set()]
    assert [signals_in(status, "SigBlk") for status in statuses] == [set()] * 3
    assert signal.SIGINT in signals_in(statuses[0], "SigCgt")
    assert "was killed by SIGKILL" in site.events("crash")[0]["message"]
    boot.terminate()
    assert boot.wait(30) == 0


REOPENING = """\
#!/bin/sh
echo one; echo two > /dev/stdout; echo three >&2; echo four > /dev/stderr; echo five
[ $# = 2 ] || exec sleep 3600
"""
ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


@pytest.mark.parametrize("user", ["", pytest.param("USER=nobody", marks=ROOT)])
def test_reopening_the_output_erases_nothing(site, user):
    site.write("reopen", REOPENING).chmod(0o755)
    site.folder.chmod(0o777)
    site.write("both", "earlier\n").chmod(0o666)
    site.boot(f"""
        logged COMMAND="reopen" RCMD="reopen" SEQUENCE=1 {user}
        apart COMMAND="reopen" CLOPT="-o out -e err" SEQUENCE=1 {user}
        together COMMAND="reopen" CLOPT="-o both -e both" SEQUENCE=1 {user}
    """)
    kill(site.pids(name="logged")[0])
    words = ["one", "two", "three", "four", "five"]

    def last_word_of_lines(name):
        return [line.split()[-1] for line in (site.folder / name).read_text().splitlines()]

    wait_for(lambda: "five" in last_word_of_lines(".poolmgr/app/supervisor.log"))
    site.run("shutdown")
    assert last_word_of_lines(".poolmgr/app/supervisor.log") == words
    assert last_word_of_lines(".poolmgr/app/output/logged.log")[:5] == words
    assert (last_word_of_lines("out"), last_word_of_lines("err")) == (
        ["one", "two", "five"],
        ["three", "four"],
    )
    assert last_word_of_lines("both") == ["earlier", *words]
    assert ((site.folder / "out").owner() == "nobody") == bool(user)


SHADOWING = """
import importlib, poolmgr, secrets
from email.templates import GREETING

@poolmgr.service
async def OWN():
    import click
    return [secrets.COLOUR, GREETING, click.COLOUR, importlib.import_module("secrets") is secrets]

@poolmgr.service
def LIBRARIES():
    import http.client, poolmgr.cli.main, poolmgr.supervisor.requests.server_connections as connections
    return [len(connections.secrets.token_hex(4)), http.client.email.parser.__name__]
"""


@pytest.mark.parametrize("how", ["APPDIR", "PRELOAD", "PYTHONPATH"])
def test_an_applications_modules_do_not_shadow_the_libraries(site, how):
    site.write("app.py", SHADOWING)
    for name in ("secrets", "click"):
        site.write(f"{name}.py", "COLOUR = 'blue'")
    for name in ("asyncio", "psutil", "logging", "concurrent"):
        site.write(f"{name}.py", "raise RuntimeError('this is not the library')")
    site.write("email/__init__.py")
    site.write("email/templates.py", "GREETING = 'hello'")
    site.write("uuid.py", "import poolmgr, uuid\npoolmgr.service('ID')(lambda: uuid.UUID(int=1).int)")
    site.write("env", "PYTHONPATH=${APPDIR}\n" if how == "PYTHONPATH" else "")
    client = site.boot(f'DEFAULT: ENVFILE="env" PRELOAD={"Y" if how == "PRELOAD" else "N"}\napp\nuuid')
    assert client.call("LIBRARIES") == [8, "email.parser"]
    assert client.call("OWN") == ["blue", "hello", "blue", True]
    assert client.call("ID") == 1


def test_a_command_beside_poolmgr_is_found_without_activating_the_virtualenv(site):
    site.env["PATH"] = str(site.root)
    site.write("start", "#!/bin/sh\ncommand -v poolmgr > found\nexec /bin/sleep 3600").chmod(0o755)
    site.configure('tool COMMAND="poolmgr --version" MIN=0 MAX=1')
    site.run("check", "app.ubb")
    site.boot('script COMMAND="start"')
    beside = str(Path(sys.executable).with_name("poolmgr"))
    wait_for(lambda: (site.folder / "found").read_text().strip() == beside)


def test_an_unset_variable_in_an_envfile_gets_a_warning(site):
    site.env["GIVEN"] = "1"
    site.write("env", "A=${GIVEN}${APPDIR}\\${ESCAPED}\nB=${A}hidden${MISSING}${LATER}\nLATER=${MISSING}\n")
    site.configure('DEFAULT: ENVFILE="env"\nlab SRVID=1\nlab SRVID=2')
    report = site.run("check", "app.ubb").stderr
    assert re.findall(r"warning: .* uses \$\{(\w+)\}", report) == ["MISSING", "LATER"]
    assert "hidden" not in report


def test_commands_and_batch_servers_are_not_shadowed_by_the_folder_that_they_run_in(site):
    for folder in (".", "jobs"):
        for name in ("secrets", "email", "yaml", "smtplib"):
            site.write(f"{folder}/{name}.py", f"COLOUR = {folder!r}")
    site.write("jobs/mailbox.py", "import secrets\ndef run(run):\n    print('colour', secrets.COLOUR)")
    site.write("jobs/batch.yaml", "processes:\n  HELLO: {run: 'mailbox:run'}")
    site.configure("""
        "poolmgr.batch.agent" CLOPT="-- -S ONE -C jobs/batch.yaml"
        "poolmgr.batch.runner" CLOPT="-- -S ONE -C jobs/batch.yaml" RQADDR="AEQ"
    """)
    for command in ("boot app.ubb", "job submit HELLO --wait", "job logs 1"):
        process = site.python("-m", "poolmgr", *command.split())  # this puts the folder first on sys.path
        output, errors = process.communicate()
        assert process.returncode == 0, errors
    assert "colour" in output
