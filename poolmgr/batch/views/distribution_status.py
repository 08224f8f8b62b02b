"""The distribution status of a request's report."""

from poolmgr.batch.api.request import moment, shown
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState


def describe(report: OutboxMessage | None) -> tuple[str | None, str | None, str | None]:
    """Return a report's distribution status, the reason for any delay, and its address once posted."""
    if report is None:
        return None, None, None
    if report.state is OutboxState.DONE:
        return "Posted", None, report.message
    if report.state is OutboxState.WAITING and not report.attempts:
        return "Generated", f"a distributor of {report.server} has yet to look for reports", None
    if report.state is OutboxState.WAITING:
        return "Posting", f"{report.message}; trying again at {shown(moment(report.due))}", None
    if report.state is OutboxState.ACTIVE:
        return "Posting", f"its files are being posted, in attempt {report.attempts}", None
    return "Not Posted", f"{report.message}; fix that, then run `poolmgr job resend {report.instance}`", None
