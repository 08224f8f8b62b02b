"""`poolmgr reload` applies an edited .ubb file to a running domain."""

import os
from dataclasses import asdict

import click

from poolmgr.batch.definitions.loading.from_ubb import agents_of
from poolmgr.cli import options
from poolmgr.cli.config_file import booted_with, load_or_fail
from poolmgr.cli.output import echo_changes
from poolmgr.client import admin
from poolmgr.runtime.directory import find


@options.examples("poolmgr reload --dry-run")
@click.command("reload")
@click.option("-n", "--dry-run", is_flag=True, help="Print what differs, and change nothing.")
@options.config
@options.as_json
def command(dry_run: bool, config: str | None, as_json: bool) -> None:
    """Apply the edited .ubb file to a running domain.

    Each change is printed. Only a server whose program, arguments or environment changed is replaced; for
    changed code, use `restart`. If the file has an error or a new server cannot start, the old servers keep
    running. A batch agent reads its file again. A template is read with the --cfg and --set that it was
    booted with.
    """
    runtime_dir = find(config)
    settings = load_or_fail(runtime_dir.config, "not reloaded", booted_with(runtime_dir))
    changes = admin.request(runtime_dir, "reload", settings=asdict(settings), dry_run=dry_run)
    changes += [f"the agent {name} rereads {os.path.relpath(file)}" for file, name, _ in agents_of(settings)]
    echo_changes(changes, as_json, "nothing differs")
