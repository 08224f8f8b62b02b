"""PeopleSoft's .ubx templates and .cfg files."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support.domains import REPOSITORY

from poolmgr.cli.main import main
from poolmgr.config.environment import expand
from poolmgr.config.load import load
from poolmgr.config.settings import Inputs, WaterMarks
from poolmgr.config.unload import unload_file
from poolmgr.loadtest.simulation.recommend import entry_line

PASSWORD = "ti'g er\"#\\${x}"
CFG = f"""; settings
[Startup]
UserPswd={PASSWORD}
[Domain Settings]
Domain ID=HR
Spawn Threshold=2,300:4,1
[PSAPPSRV]
Min Instances=2
Max Instances = 5
"""
ENTRY = r"""*SERVERS
PSAPPSRV SRVGRP=APPSRV
SRVID=1
MIN=%s
MAX=%s
RQADDR="APPQ"
REPLYQ=%s
{QUERYSRV}
CLOPT="%s -- -C {CFGFILE} -D
{$Domain Settings\Domain ID} -S PSAPPSRV"
{QUERYSRV}
"""
EXISTING = ENTRY % (
    r"{$PSAPPSRV\Min Instances}",
    r"{$PSAPPSRV\Max Instances}",
    "Y",
    r"{$PSAPPSRV\Spawn Server} -A",
)
CHANGED = ENTRY % (2, 20, "N", "-A \u2013p 2,120:5,10")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my domain").mkdir()
    monkeypatch.chdir(tmp_path / "my domain")


def check(template, cfg=CFG, **values):
    Path("app.ubx").write_bytes(template.encode())
    if cfg is not None:
        Path("app.cfg").write_bytes(cfg.encode())
    return load("app.ubx", programs=False, inputs=Inputs(None, tuple(values.items())))


def only(report, severity="error"):
    (found,) = [found for found in report.diagnostics if found.severity == severity]
    return found


def poolmgr(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize(
    ("template", "most", "marks"), [(EXISTING, 5, (2, 300, 4, 1)), (CHANGED, 20, (2, 120, 5, 10))]
)
def test_the_papers_entries_work_as_printed(template, most, marks, gap):
    report = check(template.replace("\n", gap))
    (entry,) = report.settings.entries
    assert (entry.min, entry.max, entry.spawn) == (2, most, WaterMarks(False, *marks))
    assert entry.launch.args == ("-C", str(Path("app.cfg").absolute()), "-D", "HR", "-S", "PSAPPSRV")
    messages = " ".join(found.message for found in report.diagnostics)
    assert "HIGHWATER REACH" in messages and "QUERYSRV has no default" in messages


def test_a_written_highwater_needs_no_note():
    report = check("*RESOURCES\nHIGHWATER REACH\n" + EXISTING, QUERYSRV="y")
    assert report.settings.reach and not any("HIGHWATER" in found.message for found in report.diagnostics)


def test_spawn_server_follows_the_instances_and_the_threshold():
    def marks(cfg=CFG, **values):
        return check(EXISTING, cfg, **values).settings.entries[0].spawn

    assert marks(**{"psappsrv\\max  instances": "2"}) is None
    assert marks(CFG.replace("Spawn Threshold", ";")) == WaterMarks(False, 1, 600, 1, 1)


def test_files_saved_on_windows_mean_the_same():
    clean = check(EXISTING).settings
    assert check(*("\ufeff" + text.replace("\n", "\r\n") for text in (EXISTING, CFG))).settings == clean


@pytest.mark.parametrize(
    ("values", "names"), [({}, "ab"), ({"B": "y"}, "abc"), ({"a": "N", "B": "y"}, "d")], ids=str
)
def test_flags_choose_blocks(values, names):
    defines = "*PS_DEFINES\n{A} With a (y/n)? [y]:\n{B} With\n c (y/n)? [n]:\n*END\n"
    servers = "*SERVERS\n{A}\na\n {B} # inner\nc\n {B}\nb\n{A}\n{!A}\nd\n{!A}\n{WINDOWS}\n<NONE>\n{WINDOWS}\n"
    report = check(defines + servers, None, **values)
    assert sorted(entry.name for entry in report.settings.entries) == list(names)
    assert not report.diagnostics


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        ("a MIN=<COUNT>", 7, "<COUNT> has no value.*--set COUNT=VALUE"),
        ('a CLOPT="-- {CFGFIL}"', 13, "did you mean {CFGFILE}"),
        (r"a MIN={$PSAPPSRV\Min Instance}", 7, r"no Min Instance in \[PSAPPSRV\].*Min Instances\?"),
        (r"a MIN={$PSAPPSRV\Min", 7, "no closing brace"),
        ("a MIN={$PSAPPSRV}", 7, "names no key"),
        ("{UNIX}", 1, "never closed"),
        ("a {!UNIX}", 3, "alone on its line"),
        ("*PS_DEFINES", 1, "never ends"),
        (r"a RQADDR={$Domain Settings\Domain ID} MAX=x", 39, "not a whole number"),
    ],
)
def test_a_mistake_in_the_template_has_its_place(line, column, words):
    error = only(check(f"*SERVERS # {{NONE}}\n{{WINDOWS}}\nb\n{{WINDOWS}}\n{line}\n"))
    assert (error.file, error.line, error.column) == ("app.ubx", 5, column)
    assert re.search(words, error.render(), re.DOTALL) and line in error.render()


@pytest.mark.parametrize(
    ("old", "new", "line", "column"),
    [("2,300:4,1", "2,300,4,1", 6, 17), ("Instances=2", "Instances=two", 8, 15), ("=2\n", "=9\n", 8, 15)],
)
def test_a_mistake_in_the_cfg_has_its_place(old, new, line, column):
    error = only(check(EXISTING, CFG.replace(old, new)))
    assert (error.file, error.line, error.column) == ("app.cfg", line, column)


def test_quotes_and_comments_in_the_cfg():
    clean = check(EXISTING).settings
    assert check(EXISTING, CFG.replace("=HR", '="HR"')).settings == clean
    report = check(EXISTING, CFG.replace("=HR", "=HR ; live"), QUERYSRV="y")
    assert "looks like a comment" in only(report, "warning").message


def test_a_message_names_the_templates_lines():
    report = check("*SERVERS\n{WINDOWS}\n{WINDOWS}\na MIN=1\n MIN={$PSAPPSRV\\Min Instances}\n")
    assert re.search(r"on line 4 .*used at app.ubx:5:6", only(report, "warning").render(), re.DOTALL)


def test_the_cfg_is_beside_the_template_or_named():
    assert "there is no app.cfg" in only(check(EXISTING, None)).message
    assert "does not exist" in poolmgr("check", "app.ubx", "--cfg", "other.cfg").stderr
    Path("other.cfg").write_text(CFG)
    assert "2 to 5 servers" in poolmgr("check", "app.ubx", "--cfg", "other.cfg", "--no-programs").stdout
    Path("other.cfg").rename("APP.CFG")
    assert check(EXISTING, None).ok


def test_mistakes_with_set():
    assert "neither y nor n" in only(check(EXISTING, QUERYSRV="maybe")).message
    assert only(check(EXISTING, QUERYSRV="y", QUERYSVR="n"), "warning").fix == "did you mean QUERYSRV?"
    assert poolmgr("check", "app.ubx", "--set", "QUERYSRV").exit_code == 2
    assert poolmgr("check", "app.ubb", "--set", "QUERYSRV=y").exit_code == 2


def test_a_macro_in_a_plain_file_is_explained():
    Path("app.ubb").write_text("*SERVERS\na MIN=<COUNT>\n")
    assert ".ubx" in only(load("app.ubb", programs=False)).fix


SECRETIVE = r"""*MACHINES
"{MACH}" APPDIR="{PS_SERVDIR}" ENVFILE="{PS_SERVDIR}{FS}{ENVFILE}"
*SERVERS
a CLOPT="-- -P {$Startup\UserPswd} -S a"
*PS_ENVFILE
# the database
LOGIN={$Startup\UserPswd}
WHERE=${APPDIR}/{$Domain Settings\Domain ID} # "1"
"""


def test_values_arrive_exactly_and_secrets_are_shown_only_on_request():
    report = check(SECRETIVE)
    launch = report.settings.entries[0].launch
    environment = expand({}, launch.environment)
    assert launch.args == ("-P", PASSWORD, "-S", "a")
    assert (environment["LOGIN"], environment["WHERE"]) == (PASSWORD, f'{Path.cwd()}/HR # "1"')
    assert report.to_json()["servers"][0]["args"] == ["-P", "*****", "-S", "a"]
    masked = poolmgr("unload", "app.ubx")
    assert '"LOGIN=*****"' in masked.stdout and '"-- -P ***** -S a"' in masked.stdout
    assert "ENVFILE" not in masked.stdout and "--secrets" in masked.stderr
    Path("plain.ubb").write_text(poolmgr("unload", "app.ubx", "--secrets").stdout)
    assert load("plain.ubb", programs=False).settings.entries == report.settings.entries


@pytest.mark.parametrize(
    ("template", "cfg"),
    [
        ("*SERVERS\na MIN={$S\\Pwd}", "[S]\nPwd=tiger"),
        ('*SERVERS\na CLOPT="{$S\\Pwd}"', "[S]\nPwd=tiger"),
        ("*SERVERS\na MIN={$S\\Pwd}", "[S]\nPwd=tiger\nPwd=tiger"),
        ("*SERVERS\na", "[S]\nPwd tiger"),
        ("*SERVERS\na\n*PS_ENVFILE\nA=tiger{NONE}\nexport B=tiger", ""),
        ('*GROUPS\nG OPENINFO="a\ntiger {NONE}"', ""),
        ('*GROUPS\nG OPENINFO="a" OPENINFO="{$S\\Login}"', "[S]\nLogin=tiger"),
    ],
)
def test_no_diagnostic_shows_a_secret(template, cfg):
    report = check(template, cfg)
    shown = "".join(found.render() for found in report.diagnostics if found.line)
    assert shown and "tiger" not in shown + json.dumps(report.to_json())


def test_a_recommendation_can_be_made_for_a_template():
    loaded = check(EXISTING).settings
    assert "MIN=2 MAX=5" in entry_line(loaded, loaded.entries[0])


def test_the_manuals_example():
    page = (REPOSITORY / "docs/peoplesoft.md").read_text()
    template, cfg, _ = re.findall(r"^```\w*\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert [entry.max for entry in check(template, cfg, QUERYSRV="y").settings.entries] == [5, 1]
    assert "tiger" not in unload_file("app.ubx")


PARTS = [
    *'\n\n"\\# ={}<>',
    *("{A}", "\n{A}\n", "\n{!A}\n", "{$", "{FS}", "{$Startup\\UserPswd}", "{$PSAPPSRV\\Spawn Server}"),
    *("\n*PS_DEFINES\n", "\n*END\n", "\n*PS_ENVFILE\n", "\na ", " CLOPT=", " OPENINFO=", "B="),
]


@settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(st.lists(st.sampled_from(PARTS), max_size=10).map("".join))
def test_any_near_miss_of_a_template(text):
    report = check("*SERVERS\na " + text, CFG.replace(PASSWORD, "tiger"))
    assert report.ok == all(found.severity != "error" for found in report.diagnostics)
    assume(not report.ok or all("tiger" not in entry.name for entry in report.settings.entries))
    shown = [found.render() for found in report.diagnostics] + ([unload_file("app.ubx")] if report.ok else [])
    assert "tiger" not in "".join(shown) + json.dumps(report.to_json())
