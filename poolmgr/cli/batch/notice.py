"""`poolmgr notice`."""

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_json, table

_STATES = {"waiting": "waiting", "active": "sending", "done": "sent", "failed": "given up"}


@click.group("notice")
def command() -> None:
    """See the outbox of mail and webhooks, and try a recipient.

    \b
    Example:
      poolmgr notice test sam
    """


@command.command("list")
@options.limit
@options.as_json
@batch_file
def list_notices(file: str, limit: int, as_json: bool) -> None:
    """Show the latest notices, and why any has not gone.

    \b
    Example:
      poolmgr notice list
    """
    from poolmgr.batch.api.request import moment, shown
    from poolmgr.batch.delivery.notices import text
    from poolmgr.batch.store import outbox

    with opened(file) as batch, batch.database.reading() as transaction:
        latest = outbox.where(
            transaction, outbox.c.kind != outbox.REPORT, order=outbox.c.id.desc(), most=limit
        )
    found = [
        {
            "time": moment(it.created).isoformat() if as_json else shown(moment(it.created)),
            "to": it.body.get("user") or ", ".join(it.body["users"] + it.body["roles"]),
            "by": None if it.kind == outbox.NOTICE else it.kind,
            "state": _STATES[it.state],
            "attempts": it.attempts,
            "subject": text.subject(it.body["facts"]),
            "remark": it.message or "it waits for a distributor" * (not it.attempts),
        }
        for it in reversed(latest)
    ]
    if as_json:
        echo_json(found)
    else:
        echo(
            table([key.upper() for key in found[0]], [list(it.values()) for it in found])
            if found
            else "no notices"
        )


@command.command("test")
@click.argument("name")
@batch_file
def test(file: str, name: str) -> None:
    """Put a notice to a user or a role in the outbox.

    \b
    Example:
      poolmgr notice test operators && poolmgr notice list
    """
    from poolmgr.batch.definitions.model.notices import Recipient
    from poolmgr.batch.store import deliveries
    from poolmgr.batch.store.agent_commands import named

    with opened(file) as batch:
        book = batch.definitions.address_book
        known = {role: Recipient(role=role, on=("test",)) for role in book.roles}
        known |= {user: Recipient(user=user, on=("test",)) for user in book.users}
        recipient = named("user or role", name, known)
        with batch.database.locked_transaction() as transaction:
            deliveries.notify(transaction, "test", [recipient])
    echo("it is in the outbox; `poolmgr notice list` shows how it goes")
