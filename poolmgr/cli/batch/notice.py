"""`poolmgr notice` lists the mail and webhook notices, and sends a test notice."""

import click

from poolmgr.batch.api.request import format_time, to_datetime
from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_records

_STATES = {"waiting": "waiting", "active": "sending", "done": "sent", "failed": "given up"}


@options.examples("poolmgr notice test sam")
@click.group("notice")
def command() -> None:
    """List the notices sent by mail and webhook, and test a recipient."""


@options.examples("poolmgr notice list")
@command.command("list")
@options.limit
@options.as_json
@batch_file
def list_notices(file: str, limit: int, as_json: bool) -> None:
    """Show the latest notices, with the reason for each that has not been sent."""
    from poolmgr.batch.delivery import notice_text
    from poolmgr.batch.store import outbox

    with opened(file) as batch, batch.database.reading() as transaction:
        latest = outbox.where(
            transaction, outbox.c.kind != outbox.REPORT, order=outbox.c.id.desc(), limit=limit
        )
    notices = [
        {
            "time": to_datetime(notice.created) if as_json else format_time(notice.created),
            "to": notice.body.get("user") or ", ".join(notice.body["users"] + notice.body["roles"]),
            "by": None if notice.kind == outbox.NOTICE else notice.kind,
            "state": _STATES[notice.state],
            "attempts": notice.attempts,
            "subject": notice_text.subject(notice.body["facts"]),
            "remark": notice.message or "it waits for a distributor" * (not notice.attempts),
        }
        for notice in reversed(latest)
    ]
    echo_records(as_json, notices, "no notices")


@options.examples("poolmgr notice test operators && poolmgr notice list")
@command.command("test")
@click.argument("name")
@batch_file
def test(file: str, name: str) -> None:
    """Send a test notice to a user or a role."""
    from poolmgr.batch.definitions.model.delivery import Recipient
    from poolmgr.batch.store import outbox

    with opened(file) as batch:
        book = batch.definitions.address_book
        known = {role: Recipient(role=role, on=("test",)) for role in book.roles}
        known |= {user: Recipient(user=user, on=("test",)) for user in book.users}
        recipient = look_up("user or role", name, known)
        with batch.database.locked_transaction() as transaction:
            outbox.notify(transaction, "test", [recipient])
    echo("the notice is in the outbox; `poolmgr notice list` shows whether it was sent")
