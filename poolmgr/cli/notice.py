"""`poolmgr notice`."""

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.terminal import say, say_json, table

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
    from poolmgr.batch.notices import wording
    from poolmgr.batch.request import moment, shown
    from poolmgr.batch.store import errands

    with opened(file) as office, office.database.reading() as transaction:
        latest = errands.where(
            transaction, errands.c.kind != errands.REPORT, order=errands.c.id.desc(), most=limit
        )
    found = [
        {
            "time": moment(it.created).isoformat() if as_json else shown(moment(it.created)),
            "to": it.body.get("user") or ", ".join(it.body["users"] + it.body["roles"]),
            "by": None if it.kind == errands.NOTICE else it.kind,
            "state": _STATES[it.state],
            "attempts": it.attempts,
            "subject": wording.subject(it.body["facts"]),
            "remark": it.message or "it waits for a distributor" * (not it.attempts),
        }
        for it in reversed(latest)
    ]
    if as_json:
        say_json(found)
    else:
        say(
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
    from poolmgr.batch.definitions.notices import Recipient
    from poolmgr.batch.store import aftermath
    from poolmgr.batch.store.orders import named

    with opened(file) as office:
        book = office.definitions.address_book
        known = {role: Recipient(role=role, on=("test",)) for role in book.roles}
        known |= {user: Recipient(user=user, on=("test",)) for user in book.users}
        recipient = named("user or role", name, known)
        with office.database.deciding() as transaction:
            aftermath.notify(transaction, "test", [recipient])
    say("it is in the outbox; `poolmgr notice list` shows how it goes")
