"""How the posting of a request's files stands, and sending them again."""

from poolmgr.batch.api.request import moment, shown
from poolmgr.batch.store import outbox
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.batch.store.records import Records
from poolmgr.errors import Error

_NAMES = {
    OutboxState.WAITING: "Posting",
    OutboxState.ACTIVE: "Posting",
    OutboxState.DONE: "Posted",
    OutboxState.FAILED: "Not Posted",
}


def describe(errand: OutboxMessage | None) -> tuple[str | None, str | None, str | None]:
    """The distribution status, its reason, and the address of what was posted."""
    if errand is None:
        return None, None, None
    if errand.state is OutboxState.DONE:
        return _NAMES[errand.state], None, errand.message
    if errand.state is OutboxState.WAITING and not errand.attempts:
        return "Generated", f"a distributor of {errand.server} has yet to look for reports", None
    reason = {
        OutboxState.ACTIVE: f"its files are being posted, in attempt {errand.attempts}",
        OutboxState.WAITING: f"{errand.message}; trying again at {shown(moment(errand.due))}",
        OutboxState.FAILED: f"{errand.message}; mend that, and use `poolmgr job resend {errand.instance}`",
    }
    return _NAMES[errand.state], reason[errand.state], None


def resend(records: Records, instance: int) -> None:
    """Of a job, every item that is Not Posted."""
    found = [
        outbox.report_of(records.transaction, it.instance) for it in records.family(records.get(instance))
    ]
    failed = [errand for errand in found if errand and errand.state is OutboxState.FAILED]
    if not failed:
        raise Error(f"cannot resend request {instance}: it has nothing that is Not Posted")
    for errand in failed:
        outbox.write(records.transaction, errand, OutboxState.WAITING, attempts=0, due=records.now)
    records.transaction.changed = True
