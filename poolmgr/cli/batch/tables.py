"""`poolmgr tables` builds, lists and frees the copies of temporary tables."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.batch.rules.status import ACTIVE
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import counted, echo, echo_changes, echo_records, warn
from poolmgr.errors import Error

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from poolmgr.batch.api.scheduler import BatchContext


@options.examples("poolmgr tables build")
@click.group("tables")
def command() -> None:
    """Build, list and free the copies of temporary tables."""


@contextlib.contextmanager
def _open_application(file: str) -> Iterator[tuple["BatchContext", "Connection"]]:
    """Open the application's database, free what ended runs have left in it, and take its lock."""
    from sqlalchemy.exc import DBAPIError

    from poolmgr.batch.parallel import allocations, application
    from poolmgr.batch.parallel.connection import free_abandoned

    with opened(file) as batch, application.connect(batch.storage) as connection:
        try:
            allocations.prepare(connection)
            for fault in free_abandoned(connection, batch.database):
                warn(f"warning: {fault}")
            application.lock(connection)
            yield batch, connection
            connection.commit()
        except DBAPIError as error:
            raise Error(f"the application's database says: {str(error.orig).strip()}") from None


@options.examples("poolmgr tables build --afresh")
@command.command("build")
@click.option("--afresh", is_flag=True, help="Rebuild the free copies, as after a change of columns.")
@options.as_json
@batch_file
def build(file: str, afresh: bool, as_json: bool) -> None:
    """Create the copies that are missing, each like its base table."""
    from poolmgr.batch.parallel import temporary_tables

    with _open_application(file) as (batch, connection):
        changes = list(temporary_tables.build(connection, batch.definitions.tasks.values(), afresh=afresh))
    echo_changes(changes, as_json, "no process has `temp_tables`")


@options.examples("poolmgr tables list")
@command.command("list")
@options.as_json
@batch_file
def list_copies(file: str, as_json: bool) -> None:
    """Show which run holds each copy, and which runs have claimed rows."""
    from poolmgr.batch.parallel import temporary_tables

    with _open_application(file) as (batch, connection):
        found = temporary_tables.occupancy(connection, batch.definitions.tasks.values())
    echo_records(as_json, found, "no tables")


@options.examples("poolmgr tables free 7")
@command.command("free", context_settings={"ignore_unknown_options": True})
@click.argument("instance", type=click.IntRange(-(2**62), 2**62))
@batch_file
def free(file: str, instance: int) -> None:
    """Free a run's copies and claimed rows, and forget its steps, so that a restart begins again."""
    from poolmgr.batch.parallel import allocations
    from poolmgr.batch.parallel.connection import scheduler_id
    from poolmgr.batch.store.records import ALL, Records

    with _open_application(file) as (batch, connection):
        with batch.database.reading() as transaction:
            records, this_scheduler = Records(transaction), scheduler_id(transaction)
            exists = records.where(ALL.filter_by(instance=instance))
            family = records.family(records.get(instance)) if exists else []
        members = {instance, *(request.instance for request in family)}
        owners = [owner for owner in allocations.owners(connection) if owner.instance in members]
        if not owners:
            raise Error(f"run {instance} holds nothing; see `poolmgr tables list`")
        active = any(request.status in ACTIVE for request in family)
        if active and any(owner.scheduler == this_scheduler for owner in owners):
            raise Error(f"request {instance} is running; cancelling it frees its tables too")
        count = sum(allocations.free(connection, owner) for owner in owners)
    names = ", ".join(f"{owner.process} ({owner.instance})" for owner in owners)
    echo(f"freed the tables of {names}, and {counted(count, 'claimed row')}")
