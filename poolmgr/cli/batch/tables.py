"""`poolmgr tables`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import counted, echo, echo_changes, echo_json, table, warn
from poolmgr.errors import Error

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from poolmgr.batch.api.context import BatchContext


@click.group("tables")
def command() -> None:
    """Build the copies of temporary tables, and see who holds them.

    \b
    Example:
      poolmgr tables build
    """


@contextlib.contextmanager
def _application(file: str) -> Iterator[tuple["BatchContext", "Connection"]]:
    from sqlalchemy.exc import DBAPIError

    from poolmgr.batch.parallel import allocations, application, cleanup

    with opened(file) as batch, application.connect(batch.places) as connection:
        try:
            allocations.prepare(connection)
            for fault in cleanup.sweep(connection, batch.database):
                warn(f"warning: {fault}")
            application.take_turn(connection)
            yield batch, connection
            connection.commit()
        except DBAPIError as error:
            raise Error(f"the application's database says: {str(error.orig).strip()}") from None


@command.command("build")
@click.option(
    "--afresh", is_flag=True, help="Drop and build again those that are free, after a change of columns."
)
@options.as_json
@batch_file
def build(file: str, afresh: bool, as_json: bool) -> None:
    """Create the copies that are missing, each like its base table.

    \b
    Example:
      poolmgr tables build --afresh
    """
    from poolmgr.batch.parallel import temporary_tables

    with _application(file) as (batch, connection):
        changes = list(temporary_tables.build(connection, batch.definitions.tasks.values(), afresh=afresh))
    echo_changes(changes, as_json, "no process has `temp_tables`")


@command.command("list")
@options.as_json
@batch_file
def list_copies(file: str, as_json: bool) -> None:
    """Show who holds each copy, and who has claimed rows.

    \b
    Example:
      poolmgr tables list
    """
    from poolmgr.batch.parallel import temporary_tables

    with _application(file) as (batch, connection):
        found = temporary_tables.occupancy(connection, batch.definitions.tasks.values())
    if as_json:
        echo_json(found)
    else:
        echo(
            table([key.upper() for key in found[0]], [list(it.values()) for it in found])
            if found
            else "no tables"
        )


@command.command("free", context_settings={"ignore_unknown_options": True})
@click.argument("instance", type=click.IntRange(-(2**62), 2**62))
@batch_file
def free(file: str, instance: int) -> None:
    """Take back a run's copies and claims, and forget its steps. A restart of it then begins afresh.

    \b
    Example:
      poolmgr tables free 7
    """
    from poolmgr.batch.parallel import allocations, cleanup
    from poolmgr.batch.rules.status import ACTIVE
    from poolmgr.batch.store.records import ALL, Records

    with _application(file) as (batch, connection):
        with batch.database.reading() as transaction:
            records, own = Records(transaction), cleanup.identity(transaction)
            family = (
                records.family(records.get(instance))
                if records.where(ALL.filter_by(instance=instance))
                else []
            )
        members = {instance, *(it.instance for it in family)}
        found = [it for it in allocations.holders(connection) if it.instance in members]
        if not found:
            raise Error(f"run {instance} holds nothing; see `poolmgr tables list`")
        if any(it.status in ACTIVE for it in family) and any(it.scheduler == own for it in found):
            raise Error(f"request {instance} is running; cancelling it frees its tables too")
        count = sum(allocations.free(connection, holder) for holder in found)
    names = ", ".join(f"{it.process} ({it.instance})" for it in found)
    echo(f"freed the tables of {names}, and {counted(count, 'claimed row')}")
