"""What a file names on this host, and the command itself."""

import grp
import json
import os
import pwd
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from poolmgr.cli.domain.check import command
from poolmgr.config.environment import expand
from poolmgr.config.load import load
from poolmgr.config.settings import Kind
from ubb.secrets import mask_words


@pytest.fixture(autouse=True)
def appdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    write("shop.py", "raise SystemExit('imported')")


def write(name, text="", mode=0o644):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def check(text, **options):
    write("app.ubb", "*SERVERS\n" + text)
    return load("app.ubb", **options)


@pytest.mark.parametrize(
    ("entry", "file", "kind", "program"),
    [
        ("shop", "shop", Kind.FILE, "./shop.py"),
        ('"shop.py"', "other", Kind.SCRIPT, "./shop.py"),
        ("acme", "acme/__init__.py", Kind.MODULE, "acme"),
        ("acme.shop", "acme/shop.py", Kind.MODULE, "acme.shop"),
        ("queue", "queue.py", Kind.FILE, "./queue.py"),
        ("native", "native", Kind.EXECUTABLE, "./native"),
        ("queue", "bin/queue", Kind.EXECUTABLE, "./bin/queue"),
        ('web COMMAND="httpd -f"', "bin/httpd", Kind.COMMAND, "./bin/httpd"),
        ('web COMMAND="./run" DIRECTORY=site', "site/run", Kind.COMMAND, "./site/run"),
    ],
)
def test_which_program_an_entry_runs(entry, file, kind, program):
    write(file, mode=0o755)
    launch = check(entry).settings.entries[0].launch
    assert (launch.kind, launch.program) == (
        kind,
        program if kind is Kind.MODULE else os.path.abspath(program),
    )


def test_an_installed_module_is_found_without_importing_its_package(monkeypatch):
    write("site/installed/__init__.py", "raise SystemExit('imported')")
    write("site/installed/deep/orders.py")
    monkeypatch.syspath_prepend(os.path.abspath("site"))
    assert check("installed.deep.orders").settings.entries[0].launch.kind is Kind.MODULE
    assert not check("installed.deep.absent").ok
    assert "installed" not in sys.modules


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("shpo", "did you mean shop?"),
        ('"absent.py"', "cannot find the program absent.py"),
        ("json", "cannot find the program json"),
        ("folder", "cannot find the program folder"),
        ("plain", "chmod +x"),
        ("web COMMAND=absent", "cannot find COMMAND's program"),
        ("shop RCMD=absent", "cannot find RCMD's program"),
        ("shop DIRECTORY=absent", "is not a folder"),
        ("shop USER=no-such-user", "no user"),
        ('shop CLOPT="-s @absent"', "does not exist"),
        ('shop CLOPT="-o folder"', "is a folder"),
        ("shop\n*RESOURCES\nGID no-such-group", "no Unix group"),
        ("shop\n*RESOURCES\nCURVEKEY absent\nCURVECLIENTS folder", "is not a file"),
        ("shop\nother\n*MACHINES\nhost APPDIR=absent", "APPDIR"),
    ],
)
def test_what_is_missing_here_is_an_error_unless_told_not_to_look(text, phrase):
    write("plain")
    write("folder/data")
    (found,) = check(text).diagnostics
    assert found.severity == "error"
    assert phrase in f"{found.message} {found.fix}"
    assert check(text, programs=False).diagnostics == ()


def test_users_and_groups_by_name_or_number():
    settings = check(f"shop USER=0\n*RESOURCES\nGID {grp.getgrgid(0).gr_name}").settings
    assert (settings.entries[0].launch.user, settings.gid) == (pwd.getpwuid(0).pw_name, 0)


def test_paths_keep_their_symlinks(tmp_path):
    write("v1/app.ubb", '*MACHINES\nh APPDIR=code\n*RESOURCES\nSTATEDIR "../state"\n*SERVERS\nshop')
    write("v1/code/shop.py")
    os.symlink("v1", "current")
    settings = load("current/app.ubb").settings
    assert settings.path == str(tmp_path / "current/app.ubb")
    assert settings.state_dir == str(tmp_path / "current/state")
    assert settings.entries[0].launch.program == str(tmp_path / "current/code/shop.py")


def test_services_listed_in_a_file():
    write("services", "# offered\nA,B:f\n\nC\n")
    launch = check('shop CLOPT="-s @services"').settings.entries[0].launch
    assert (launch.offer_all, launch.offers) == (False, (("A", "f"), ("B", "f"), ("C", "C")))


def test_envfiles_apply_from_machine_to_entry(tmp_path):
    write("m.env", "# note\nA=machine\nB=${HOME}:${UNSET}\r\nAPPDIR=/elsewhere\n")
    write("g.env", "A=${A},group\n")
    write("s.env", 'A=${A},server\nC="\\${A} \\\\ \\n $A"\nexport PASSWORD=tiger\n')
    report = check(
        'shop ENVFILE=s.env\n*GROUPS\nAPP ENVFILE=g.env\n*MACHINES\nh ENVFILE=m.env TUXDIR="/${HOME}"'
    )
    assert expand({"HOME": "/home/x", "APPDIR": "/old"}, report.settings.entries[0].launch.environment) == {
        "HOME": "/home/x",
        "APPDIR": str(tmp_path),
        "TUXDIR": "/${HOME}",
        "A": "machine,group,server",
        "B": "/home/x:",
        "C": '"${A} \\ \\n $A"',
    }
    malformed, reserved, unset = report.diagnostics
    assert "which is not set" in unset.message
    assert malformed.message.endswith("are ignored: 3")
    assert "tiger" not in malformed.render()
    assert "cannot set APPDIR" in reserved.message


def test_a_missing_envfile_is_a_warning():
    (found,) = check("shop ENVFILE=absent").diagnostics
    assert (found.severity, found.line) == ("warning", 2)


@pytest.mark.parametrize(("path", "phrase"), [("absent", "not exist"), (".", "folder"), ("fifo", "pipe")])
def test_a_path_that_is_no_file(path, phrase):
    os.mkfifo("fifo")
    result = CliRunner().invoke(command, [path])
    assert result.exit_code == 1
    assert phrase in result.stderr


def test_check_prints_the_result_and_the_diagnostics_apart():
    write("app.ubb", "*SERVERS\nshop MAX=3")
    result = CliRunner().invoke(command, ["app.ubb"])
    assert (result.exit_code, result.stdout) == (0, "app.ubb: ok, 1 to 3 servers, 1 warning\n")
    assert result.stderr.startswith("app.ubb:2:6: warning: ")


def test_check_as_json():
    write("app.ubb", '*SERVERS\nabsent RQADDR=ORDERS MIN=2 MAX=10 CLOPT="-A -p 2,60:5,10"')
    passed = CliRunner().invoke(command, ["app.ubb", "--json", "--no-programs"])
    spawn = {"load": False, "low": 2, "terminate": 60, "high": 5, "create": 10}
    server = {"name": "absent", "group": "APP", "srvid": 1, "min": 2, "max": 10, "rqaddr": "ORDERS"}
    assert json.loads(passed.stdout) == {
        "ok": True,
        "diagnostics": [],
        "servers": [server | {"args": [], "spawn": spawn, "target_wait": None}],
    }
    failed = CliRunner().invoke(command, ["app.ubb", "--json"])
    (found,) = json.loads(failed.stdout)["diagnostics"]
    assert (failed.exit_code, found["severity"], found["line"], found["column"]) == (1, "error", 2, 1)


def test_a_login_of_oracles_kind_is_masked_and_the_mask_is_noticed():
    assert mask_words("-U scott/tiger@db /a/b@c DB=u/p@d") == "-U scott/*****@db /a/b@c DB=u/*****@d"
    (found,) = check('# *****\nshop CLOPT="-A -- --password *****"').diagnostics
    assert "unload" in found.message and found.line == 3
