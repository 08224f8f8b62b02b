"""The distribution status of a request's report, and resending a report that was not posted."""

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


def describe(report: OutboxMessage | None) -> tuple[str | None, str | None, str | None]:
    """Return a report's distribution status, the reason for any delay, and its address once posted."""
    if report is None:
        return None, None, None
    if report.state is OutboxState.DONE:
        return _NAMES[report.state], None, report.message
    if report.state is OutboxState.WAITING and not report.attempts:
        return "Generated", f"a distributor of {report.server} has yet to look for reports", None
    reason = {
        OutboxState.ACTIVE: f"its files are being posted, in attempt {report.attempts}",
        OutboxState.WAITING: f"{report.message}; trying again at {shown(moment(report.due))}",
        OutboxState.FAILED: f"{report.message}; fix that, then run `poolmgr job resend {report.instance}`",
    }
    return _NAMES[report.state], reason[report.state], None


def resend(records: Records, instance: int) -> None:
    """Queue a request's report again if it is Not Posted. For a job, do so for every item."""
    family = records.family(records.get(instance))
    found = [outbox.report_of(records.transaction, member.instance) for member in family]
    failed = [report for report in found if report and report.state is OutboxState.FAILED]
    if not failed:
        raise Error(f"cannot resend request {instance}: it has nothing that is Not Posted")
    for report in failed:
        outbox.write(records.transaction, report, OutboxState.WAITING, attempts=0, due=records.now)
    records.transaction.changed = True
