"""Edits of the batch file while its domain runs: good ones apply, and mistakes stop nothing."""

import contextlib
import os
import re
import stat

import pytest
from support.batch_domain import BatchDomain
from support.domains import kill, wait_for

from poolmgr.batch import Scheduler, Status
from poolmgr.batch.definitions.loading import last_good
from poolmgr.batch.server_base import ServerConfig
from poolmgr.errors import Error

DEFINITIONS = """
processes:
  TICK: {command: [sh, -c, 'echo "$PARAM_by" OLD >> journal']}
  GATED: {run: "sample_processes:gated"}
jobs:
  JOB: {items: [TICK]}
recurrences:
  LONE: {process: TICK, every: 300ms, params: {by: recurrence}}
  WHOLE: {job: JOB, every: 300ms, params: {by: job}}
daemon_programs:
  INBOX: {watch: "*.csv", submit: TICK, settle: 0, params: {by: daemon}}
daemon_groups:
  Feeds: all
agents:
  A: {daemon: {group: Feeds, sleep: 100ms}}
"""
MISTAKES = {
    "not YAML": lambda text: text + "jobs: {J: [\n",
    "unknown key": lambda text: text + "agnets: {}\n",
    "hidden database": lambda text: text.replace("database:", "processes:\n  database:"),
    "missing folder": lambda text: re.sub("database: .*", "database: sqlite:///nodir/x.db", text),
    "empty": lambda _: "",
    "UTF-16": lambda text: text.encode("utf-16-le").decode(),
}
WARNING = "using the last good version"


def test_every_kind_of_submit_follows_an_edit_and_outlasts_a_mistake(site):
    domain = BatchDomain(site, DEFINITIONS, "sqlite:///own.db").boot(
        also=["daemon", "distributor"], pool="MIN=2 MAX=2"
    )
    wait_for(lambda: site.journal("recurrence") and site.journal("job"))
    site.edit("batch.yaml", "OLD", "NEW")
    site.write("a.csv")
    wait_for(lambda: all("NEW" in site.journal(kind) for kind in ("recurrence", "job", "daemon")))
    assert site.journal("daemon") == ["NEW"]

    assert domain.scheduler.requests()  # a program that has seen the file good can go on submitting
    domain.file.write_text(MISTAKES["not YAML"](domain.file.read_text()))
    site.run("restart", "Q")
    for name in ("agent", "distributor", "daemon"):
        site.run("restart", f"poolmgr.batch.{name}")
        assert WARNING in site.run("logs", f"poolmgr.batch.{name}").stdout
    assert WARNING in site.run("logs", "Q").stdout
    running = domain.start()
    kill(domain.agent_pid())
    site.write("journal")
    site.write("b.csv")
    wait_for(lambda: all("NEW" in site.journal(kind) for kind in ("recurrence", "job", "daemon")))
    assert WARNING in site.run("job", "cancel", running).stderr
    assert domain.scheduler.wait(running, 30).status == "Cancelled"
    domain.scheduler.close()


def test_the_database_changes_only_at_a_shutdown(site):
    domain = BatchDomain(site, "processes: {P: {command: [echo]}}", "sqlite:///own.db").boot(
        pool="MIN=1 MAX=1"
    )
    site.edit("batch.yaml", "own.db", "onw.db")
    assert "`database` has changed" in site.run("reload", status=1).stderr
    assert "`database` has changed" in domain.say("job", "submit", "P", status=1)
    site.run("restart", "Q")
    kill(domain.agent_pid())
    domain.scheduler.close()
    site.edit("batch.yaml", "onw.db", "own.db")
    assert domain.run("P").status == "Success"

    site.edit("batch.yaml", "own.db", "new.db")
    site.run("restart", "poolmgr.batch.agent")
    said = domain.say("job", "list")
    assert WARNING in said and "Success" in said
    assert [file.name for file in site.folder.glob("*.db")] == ["own.db"]
    domain.scheduler.close()

    site.run("shutdown")
    site.run("boot", "app.ubb")
    assert "no requests" in domain.say("job", "list")
    assert "Success" in domain.say("job", "submit", "P", "--wait")
    assert WARNING not in domain.say("job", "list") and (site.folder / "new.db").exists()


def test_a_server_follows_the_edits_that_need_no_reload(tmp_path, capsys):
    file = tmp_path / "batch.yaml"
    text = """
        processes: {P: {command: [echo], count: "builtins:len"}}
        autopilots: {GL: {every: 5m, rows: {one: {process: P, run_control: R, min_count: 1}}}}
        mail: {host: localhost, from: batch@example.com}
        users: {sam: {email: old@example.com}}
        agents: {A: {max_concurrent: 1}}
    """
    file.write_text(text)
    config = ServerConfig(["-C", str(file), "-S", "A"])
    file.write_text(text.replace("[echo]", "[date]").replace("old@", "newer@").replace("rent: 1", "rent: 2"))
    edited = config.definitions
    assert edited.recurrences["GL"].task.rows[0].task.command == ("date",)
    assert edited.address_book.users["sam"].email == "newer@example.com"
    assert edited.agent("A").max_concurrent == 1
    config.reload()
    assert config.definitions.agent("A").max_concurrent == 2

    file.write_text(text.replace("{A:", "{B:"))
    Scheduler(file).requests()  # a command finds nothing wrong with it
    assert config.definitions.tasks["P"].command == ("date",)
    assert ServerConfig(["-C", str(file), "-S", "A"]).definitions.agent("A").max_concurrent == 2
    logged = capsys.readouterr().out
    assert logged.count("defines no agent A") == logged.count(f"warning batch_file_invalid: {WARNING}") == 2


@pytest.mark.parametrize("mistake", [*MISTAKES, "missing"])
def test_commands_use_the_last_good_file_and_say_so(store, mistake):
    scheduler = store.define("processes: {P: {}}\nrecurrences: {R: {process: P, every: 1h}}", "A")
    instance = scheduler.submit("P")
    if mistake == "missing":
        store.file.unlink()
    else:
        store.file.write_text(MISTAKES[mistake](store.file.read_text()))
    for command, expected in [
        (["job", "list"], "Queued"),
        (["job", "cancel", instance], "Cancelled"),
        (["agent", "suspend", "A"], "A"),
        (["recurrence", "hold", "R"], "R is held"),
        (["recurrence", "preview", "R"], ":"),
    ]:
        said = store.say(*command)
        assert WARNING in said and expected in said and "correct-horse" not in said
    assert "batch.yaml has" in store.say("job", "submit", "P", status=1)


def test_the_copy_is_never_easier_to_read_than_the_file(tmp_path):
    file, copy = tmp_path / "batch.yaml", tmp_path / ".batch.yaml.last-good"
    file.write_text("database: postgresql://batch:hunter2@localhost/batch")
    for mode in (0o644, 0o640, 0o600):
        file.chmod(mode)
        last_good.read(str(file))
        assert stat.S_IMODE(copy.stat().st_mode) == mode
    assert set(tmp_path.iterdir()) == {file, copy}


def test_the_copy_goes_to_the_runtime_folder_if_it_cannot_be_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLMGR_RUNTIME_DIR", str(tmp_path))
    (tmp_path / ".batch.yaml.last-good").mkdir()
    (file := tmp_path / "batch.yaml").write_text("output: kept")
    last_good.read(str(file))
    file.write_text("[")
    assert last_good.storage_to_use(str(file))[0].output == f"{tmp_path}/kept"
    assert [stat.S_IMODE(it.stat().st_mode) for it in tmp_path.glob("poolmgr-*/*")] == [0o600]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_copy_that_a_stranger_has_put_in_a_public_folder_is_not_used(tmp_path):
    tmp_path.chmod(0o1777)
    (file := tmp_path / "batch.yaml").write_text("[")
    (copy := tmp_path / ".batch.yaml.last-good").write_text("output: theirs")
    os.chown(copy, 65534, 65534)
    with pytest.raises(Error, match="not YAML"), contextlib.closing(Scheduler(file)):
        pass


def test_items_and_recoveries_have_the_time_of_their_recurrence(store):
    scheduler = store.define(
        """
        processes: {P: {recovery: FIX}, FIX: {}}
        jobs: {OUTER: {items: [INNER]}, INNER: {items: [P]}}
        recurrences: {R: {job: OUTER, every: 1h}}
        """,
        "A",
    )
    store.ahead = 3600
    (item,) = store.started()
    (outer,) = scheduler.requests(name="OUTER")
    assert outer.scheduled and store.begin(item).scheduled == outer.scheduled
    store.end(item, Status.ERROR)
    assert {it.name: it.scheduled for it in scheduler.requests()} == dict.fromkeys(
        ("OUTER", "INNER", "P", "FIX"), outer.scheduled
    )
