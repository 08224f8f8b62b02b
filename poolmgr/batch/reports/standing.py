"""How the posting of a request's files stands, and sending them again."""

from poolmgr.batch.request import moment, shown
from poolmgr.batch.store import errands
from poolmgr.batch.store.errands import Errand, State
from poolmgr.batch.store.records import Records
from poolmgr.errors import Error

_NAMES = {State.WAITING: "Posting", State.ACTIVE: "Posting", State.DONE: "Posted", State.FAILED: "Not Posted"}


def describe(errand: Errand | None) -> tuple[str | None, str | None, str | None]:
    """The distribution status, its reason, and the address of what was posted."""
    if errand is None:
        return None, None, None
    if errand.state is State.DONE:
        return _NAMES[errand.state], None, errand.message
    if errand.state is State.WAITING and not errand.attempts:
        return "Generated", f"a distributor of {errand.server} has yet to look for reports", None
    reason = {
        State.ACTIVE: f"its files are being posted, in attempt {errand.attempts}",
        State.WAITING: f"{errand.message}; trying again at {shown(moment(errand.due))}",
        State.FAILED: f"{errand.message}; mend that, and use `poolmgr job resend {errand.instance}`",
    }
    return _NAMES[errand.state], reason[errand.state], None


def resend(records: Records, instance: int) -> None:
    """Of a job, every item that is Not Posted."""
    found = [
        errands.report_of(records.transaction, it.instance) for it in records.family(records.get(instance))
    ]
    failed = [errand for errand in found if errand and errand.state is State.FAILED]
    if not failed:
        raise Error(f"cannot resend request {instance}: it has nothing that is Not Posted")
    for errand in failed:
        errands.write(records.transaction, errand, State.WAITING, attempts=0, due=records.now)
    records.transaction.news = True
