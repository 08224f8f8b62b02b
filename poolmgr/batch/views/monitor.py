"""Requests, their reports, recurrences and agents as they are at one moment, with the reason for each wait.

The reasons why a due request cannot start come from `rules/why_blocked.py`.
"""

import json
import shlex
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cache, cached_property
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, or_, select

from poolmgr.batch.api.request import Request, format_time, to_datetime
from poolmgr.batch.definitions.calendars.times import local
from poolmgr.batch.definitions.model.definitions import Definitions, Recurrence
from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.admission_key import Slot
from poolmgr.batch.rules.recurring import RecurrenceState, is_waiting_for
from poolmgr.batch.rules.status import FINISHED, SUCCEEDED, WAITING, Status
from poolmgr.batch.rules.why_blocked import Admission, WaitStage
from poolmgr.batch.store import agents, outbox, recurrences, schema
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.batch.store.records import ALL, Records, RequestRecord, c, key_id_of
from poolmgr.batch.store.recurrences import StoredRecurrence
from poolmgr.store.database import Transaction


class RecurrenceStatus(NamedTuple):
    name: str
    runs: str
    schedule: str
    state: RecurrenceState
    next: datetime | None
    latest: int | None
    reason: str | None


class Monitor:
    def __init__(self, transaction: Transaction, definitions: Definitions) -> None:
        self.records = Records(transaction)
        self._definitions = definitions
        self._wait = cache(lambda key_id: self._admission.why(self.records.key_by_id(key_id)))
        self._items_of = cache(self.records.items)

    @cached_property
    def agent_rows(self) -> dict[str, agents.AgentRow]:
        found = agents.read(self.records.transaction, self._definitions)
        return {name: row._replace(state=row.state.as_of(self.records.now)) for name, row in found.items()}

    @cached_property
    def slots(self) -> list[Slot]:
        return [self.records.slot(record) for record in self.records.active()]

    def get(self, instance: int) -> Request:
        return self._request(self.records.get(instance))

    def find(
        self,
        statuses: Collection[Status],
        name: str | None,
        user: str | None,
        server: str | None,
        limit: int,
        before: int | None = None,
    ) -> list[Request]:
        """Return the requests that match, the latest first."""
        query = ALL.where(
            or_(*map(self._status_condition, statuses)) if statuses else c.status != Status.DELETE.value
        )
        for column, value in ((schema.terms.c.name, name), (schema.terms.c.owner, user)):
            if value is not None:
                query = query.where(c.terms.in_(select(schema.terms.c.id).where(column == value)))
        if server is not None:
            query = query.where(c.server == server)
        if before is not None:
            query = query.where(c.instance < before)
        return list(map(self._request, self.records.where(query.order_by(c.instance.desc()).limit(limit))))

    def recurrences(self, defined: Iterable[Recurrence]) -> list[RecurrenceStatus]:
        stored = recurrences.read(self.records.transaction)
        new = StoredRecurrence(RecurrenceState.ACTIVE, None, self.records.now, None, None, "")
        return [self._recurrence(recurrence, stored.get(recurrence.name, new)) for recurrence in defined]

    def _recurrence(self, recurrence: Recurrence, stored: StoredRecurrence) -> RecurrenceStatus:
        name, schedule, reason = recurrence.name, recurrence.schedule, stored.message
        instant = next(schedule.instants(stored.reached), None)
        if stored.schedule != recurrences.signature(schedule):
            reason = "no agent has this schedule yet; boot or reload the domain"
        elif stored.state is RecurrenceState.ACTIVE and instant and instant <= self.records.now:
            waits = is_waiting_for(recurrence, stored.latest_status)
            reason = f"it is due, and waits for {f'request {stored.latest}' if waits else 'an agent'}"
        elif not reason:
            for skip in recurrences.skipped(self.records.transaction, name, 1):
                if skip.latest == stored.reached:
                    reason = f"its last scheduled run was skipped: {skip.reason}"
        when = None if instant is None else local(instant, schedule.zone)
        runs = recurrence.task.name
        return RecurrenceStatus(name, runs, schedule.describe(), stored.state, when, stored.latest, reason)

    def _request(self, record: RequestRecord) -> Request:
        key = self.records.key_of(record)
        worker = ProcessIdentity.decode(record.worker) if record.worker else None
        due = record.status is Status.QUEUED and record.due <= self.records.now
        posted = outbox.report_of(self.records.transaction, record.instance) if record.ended else None
        distribution, delay, report = _distribution_status(posted)
        return Request(
            instance=record.instance,
            name=key.task.name,
            status=Status.BLOCKED if due and self._is_blocked(record.terms) else record.status,
            reason=self._reason(record) or delay,
            message=record.message,
            progress=record.progress or self._progress(record),
            exit_code=record.exit_code,
            params=json.loads(record.params),
            user=key.user,
            run_control=record.run_control,
            key=record.request_key,
            program=key.task.run or shlex.join(key.task.command) or None,
            type=key.task.type,
            category=key.task.category,
            server=key.server if record.status in WAITING else record.server or key.server,
            assignment=record.assignment,
            host=worker.host if worker else None,
            pid=worker.process.pid if worker else None,
            attempt=record.attempt,
            job=record.parent,
            items=tuple(item.instance for item in self._items_of(record)),
            recurrence=record.series,
            scheduled=to_datetime(record.instant),
            recovers=record.recovers,
            partition=key.task.partition,
            distribution=distribution,
            report=report,
            submitted=to_datetime(record.submitted),
            due=to_datetime(record.due),
            started=to_datetime(record.started),
            ended=to_datetime(record.ended),
        )

    def _progress(self, record: RequestRecord) -> str | None:
        if record.worker and record.status not in SUCCEEDED:
            return output.read_progress(self._definitions.storage.output, record.instance)
        return None

    @cached_property
    def _admission(self) -> Admission:
        states = {name: row.state for name, row in self.agent_rows.items()}
        return Admission(states, self.slots, self.records.now)

    @cached_property
    def _needs_reload(self) -> bool:
        """Whether the batch file has changes to an agent that the running agent has not applied."""
        applied = {name: row.state.config.agent for name, row in self.agent_rows.items() if row.state.alive}
        return any(applied.get(name, agent) != agent for name, agent in self._definitions.agents.items())

    def _is_blocked(self, key_id: int) -> bool:
        wait = self._wait(key_id)
        return wait is not None and wait.stage is WaitStage.LIMIT

    def _status_condition(self, status: Status) -> ColumnElement[bool]:
        if status not in (Status.QUEUED, Status.BLOCKED):
            return c.status == status.value
        lanes = [lane.id for lane in self.records.lanes() if self._is_blocked(key_id_of(lane.id))]
        blocked = and_(c.lane.in_(lanes), c.due <= self.records.now)
        return and_(c.status == Status.QUEUED.value, blocked if status is Status.BLOCKED else ~blocked)

    def _reason(self, record: RequestRecord) -> str | None:
        status, is_job = record.status, self.records.key_of(record).is_job
        if status in WAITING:
            if record.due > self.records.now:
                return f"it is not due until {format_time(record.due)}"
            wait = self._wait(record.terms)
            if wait is None:
                return "it is ready, and waits for an agent's next cycle"
            return wait.reason + "; the file has changes that await `poolmgr reload`" * self._needs_reload
        if status is Status.HOLD:
            return "it is held, until `poolmgr job release`"
        if status is Status.PENDING:
            assert record.parent
            return self._pending_reason(self.records.get(record.parent))
        if status in FINISHED:
            return None
        if is_job:
            return self._job_reason(record)
        if record.server in self.agent_rows and not self.agent_rows[record.server].state.alive:
            return f"{record.server} is down, so the request will be checked once its runner has exited"
        if status is Status.INITIATED:
            return f"it waits for a free runner on {record.server}"
        return "its process is being ended" if status is Status.CANCEL else None

    def _pending_reason(self, job: RequestRecord) -> str:
        if job.status in FINISHED:
            return f"its job ({job.instance}) ended as {job.status}"
        return (job.started and self._job_reason(job)) or f"its job ({job.instance}) has not started"

    def _job_reason(self, job: RequestRecord) -> str | None:
        for item in self._items_of(job):
            if item.status not in FINISHED:
                return f"it waits for {self.records.key_of(item).task.name} ({item.instance})"
        return None


def _distribution_status(report: OutboxMessage | None) -> tuple[str | None, str | None, str | None]:
    """Return a report's distribution status, the reason for any delay, and its address once posted."""
    if report is None:
        return None, None, None
    if report.state is OutboxState.DONE:
        return "Posted", None, report.message
    if report.state is OutboxState.WAITING and not report.attempts:
        return "Generated", f"a distributor of {report.server} has yet to look for reports", None
    if report.state is OutboxState.WAITING:
        return "Posting", f"{report.message}; trying again at {format_time(report.due)}", None
    if report.state is OutboxState.ACTIVE:
        return "Posting", f"its files are being posted, in attempt {report.attempts}", None
    return "Not Posted", f"{report.message}; fix that, then run `poolmgr job resend {report.instance}`", None
