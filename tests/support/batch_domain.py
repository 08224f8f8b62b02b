"""A site whose domain runs the batch scheduler."""

import contextlib
import os
import shutil
import signal
import textwrap
from pathlib import Path
from unittest import mock

import psutil
from click.testing import CliRunner

from poolmgr.batch import Scheduler
from poolmgr.batch.definitions.loading.storage import read_storage
from poolmgr.batch.store.database import Database
from poolmgr.cli.main import main
from support.domains import wait_for

STURDY = "PRELOAD=Y RESTART=Y MAXGEN=255"


def entries(name="A", pool="MIN=2 MAX=2", package="poolmgr.batch.", also=()):
    clopt = f'CLOPT="-A -- -C batch.yaml -S {name}"'
    lines = [f'"{package}{server}" {clopt} {STURDY}' for server in (*also, "agent", "runner")]
    return "\n".join(lines) + f" RQADDR=Q {pool}\n"


class BatchDomain:
    def __init__(self, site, definitions, database="sqlite:///batch.db"):
        self.site = site
        shutil.copy(Path(__file__).with_name("sample_processes.py"), site.folder)
        self.file = site.write("batch.yaml", f"database: {database}\n{textwrap.dedent(definitions)}")
        self.scheduler = Scheduler(self.file)

    def boot(self, **terms):
        self.site.configure(entries(**terms))
        self.site.run("boot", "app.ubb")
        return self

    def say(self, *args, status=0):
        """What a command prints. It runs in this process, which saves loading the scheduler each time."""
        with mock.patch.dict(os.environ, self.site.env | {"POOLMGR_BATCH": str(self.file)}):
            result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def run(self, name, **params):
        return self.end(self.scheduler.submit(name, params))

    def start(self, name="GATED", **terms):
        instance = self.scheduler.submit(name, **terms)
        wait_for(lambda: self.starts(instance))
        return instance

    def end(self, instance):
        self.site.write(f"gate-{instance}")
        return self.scheduler.wait(instance, 30)

    def reach(self, instance, status):
        wait_for(lambda: self.scheduler.get(instance).status == status)
        return self.scheduler.get(instance)

    def starts(self, instance):
        return self.site.journal().count(str(instance))

    def children(self, instance):
        return list(map(int, self.site.journal(f"child-of-{instance}")))

    def agent_pid(self):
        return wait_for(
            lambda: next((it["pid"] for it in self.site.servers(state="idle") if "agent" in it["name"]), None)
        )

    def freeze(self, pid):
        """Not in the middle of a decision, which would hold up all others."""
        with (
            contextlib.closing(Database(read_storage(self.file).database)) as database,
            database.locked_transaction(),
        ):
            os.kill(pid, signal.SIGSTOP)
            wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
