"""Backing up and restoring the database, by the steps in the manual."""

import contextlib
import shutil
import sqlite3
import subprocess

from support.batch_domain import BatchDomain
from support.domains import wait_for

from bench.postgresql import programs

DEFINITIONS = """
report_nodes:
  Share: {protocol: directory, path: share}
processes:
  BALANCE: {command: [sh, -c, 'echo "$PARAM_month $(cat era)" | tee $POOLMGR_FOLDER/balance.txt']}
  GATED: {run: "sample_processes:gated"}
recurrences:
  YEARLY: {process: BALANCE, calendar: {at: 02:30}, start: 2090-03-25}
agents:
  A: {distribution: Share}
"""


def copy_sqlite(source, target):
    """This is what `.backup` and `.restore` do in the sqlite3 shell."""
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def back_up(url, folder):
    if url.startswith("sqlite"):
        copy_sqlite(folder / "batch.db", folder / "backup")
    else:
        subprocess.run(
            [f"{programs()}/pg_dump", "--format=custom", f"--file={folder}/backup", url], check=True
        )


def restore(url, folder):
    if url.startswith("sqlite"):
        copy_sqlite(folder / "backup", folder / "batch.db")
    else:
        options = ["--clean", "--if-exists", "--single-transaction", f"--dbname={url}"]
        subprocess.run([f"{programs()}/pg_restore", *options, folder / "backup"], check=True)


def posted(domain, instance):
    return wait_for(lambda: domain.scheduler.get(instance).report)


def contents(folder, pattern):
    return sorted(path.read_text().strip() for path in folder.rglob(pattern))


def test_a_restore_loses_no_output_and_repeats_only_what_is_let_run(site, new_database):
    url, folder = new_database(), site.folder
    (folder / "share").mkdir()
    site.write("era", "before")
    domain = BatchDomain(site, DEFINITIONS, url).boot(also=["distributor"])
    scheduler, running = domain.scheduler, domain.start()
    domain.say("agent", "suspend", "A")
    cancelled, repeated = (scheduler.submit("BALANCE", {"month": month}) for month in ("SEP", "OCT"))
    back_up(url, folder)
    domain.say("agent", "resume", "A")
    domain.end(running)
    lost = scheduler.submit("BALANCE", {"month": "NOV"})
    for instance in (cancelled, repeated, lost):
        posted(domain, instance)
    site.run("shutdown")
    scheduler.close()

    restore(url, folder)
    site.write("era", "after")
    domain.say("agent", "suspend", "A")
    domain.say("recurrence", "stop", "YEARLY")
    site.run("boot", "app.ubb")
    assert domain.reach(running, "Error") and domain.starts(running) == 1
    domain.say("job", "cancel", cancelled)
    domain.say("recurrence", "resume", "YEARLY")
    domain.say("agent", "resume", "A")
    new = scheduler.submit("BALANCE", {"month": "DEC"})
    assert new == lost + 1 and posted(domain, new) == f"{folder}/share/{new}/"
    assert posted(domain, repeated).startswith(f"{folder}/share/{repeated}/run-")
    assert (folder / f"share/{repeated}/balance.txt").read_text() == "OCT before\n"
    assert domain.say("job", "logs", repeated) == "OCT after\n"
    everything = ["DEC after", "NOV before", "OCT after", "OCT before", "SEP before"]
    assert contents(folder / "share", "*.txt") == contents(folder / "batch-output", "*.txt") == everything
    assert contents(folder / "batch-output", "*.log") == [*everything, "waiting\nthrough"]
    scheduler.close()


def test_a_submit_before_any_boot_takes_a_number_above_the_output(store):
    scheduler = store.define("processes: {P: {}}")
    scheduler.output(41_000).parent.mkdir(parents=True)
    scheduler.output(41_000).touch()
    scheduler.output(99_000).parent.mkdir()
    assert scheduler.submit("P") == 41_001
    shutil.rmtree(store.definitions.storage.output)
    assert scheduler.submit("P") == 41_002


def test_deleting_a_request_that_never_ran_spares_the_files_of_its_number(store):
    scheduler = store.define("processes: {P: {}}", "A")
    instance = scheduler.submit("P")
    scheduler.output(instance).parent.mkdir(parents=True)
    scheduler.output(instance).write_text("another run's")
    scheduler.cancel(instance)
    scheduler.delete(instance)
    cycle = store.cycle()
    assert (cycle.purged, cycle.never_ran) == ([instance], {instance})
