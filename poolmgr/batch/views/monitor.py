"""Requests and servers as they stand at one moment, with the reason for each wait."""

import json
import shlex
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, or_, select

from poolmgr.batch.api.request import Request, moment, shown
from poolmgr.batch.definitions.calendars.times import local
from poolmgr.batch.definitions.model.definitions import Definitions, Recurrence
from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.admission import Admission, Wait, WaitStage
from poolmgr.batch.rules.admission_key import Slot
from poolmgr.batch.rules.recurring import RecurrenceState, is_waiting_for
from poolmgr.batch.rules.status import FINISHED, IN_LINE, SUCCEEDED, Status
from poolmgr.batch.store import agents, outbox, schema
from poolmgr.batch.store import recurrences as series
from poolmgr.batch.store.records import ALL, Records, RequestRecord, c, terms_of
from poolmgr.batch.views import distribution_status
from poolmgr.store.database import Transaction


class RecurrenceStatus(NamedTuple):
    """Of a recurrence."""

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
        self._waits: dict[int, Wait | None] = {}
        self._items: dict[int, list[RequestRecord]] = {}

    @cached_property
    def listings(self) -> dict[str, agents.AgentRow]:
        found = agents.read(self.records.transaction, self._definitions)
        return {name: it._replace(server=it.server.as_of(self.records.now)) for name, it in found.items()}

    @cached_property
    def slots(self) -> list[Slot]:
        return [self.records.slot(record) for record in self.records.active()]

    def find(
        self,
        statuses: Collection[Status],
        name: str | None,
        user: str | None,
        server: str | None,
        limit: int,
        before: int | None = None,
    ) -> list[Request]:
        """The latest first."""
        query = ALL.where(or_(*map(self._having, statuses)) if statuses else c.status != Status.DELETE.value)
        for column, value in ((schema.terms.c.name, name), (schema.terms.c.owner, user)):
            if value is not None:
                query = query.where(c.terms.in_(select(schema.terms.c.id).where(column == value)))
        if server is not None:
            query = query.where(c.server == server)
        if before is not None:
            query = query.where(c.instance < before)
        return list(map(self.request, self.records.where(query.order_by(c.instance.desc()).limit(limit))))

    def recurrences(self, defined: Iterable[Recurrence]) -> list[RecurrenceStatus]:
        now, stored, found = self.records.now, series.read(self.records.transaction), []
        for recurrence in defined:
            name, schedule = recurrence.name, recurrence.schedule
            it = stored.get(name) or series.StoredRecurrence(
                RecurrenceState.ACTIVE, None, now, None, None, ""
            )
            following = next(schedule.instants(it.reached), None)
            skips = [
                skip
                for skip in series.skipped(self.records.transaction, name, 1)
                if skip.latest == it.reached
            ]
            reason = it.message or next((f"its last time was skipped: {skip.reason}" for skip in skips), None)
            if it.schedule != series.signature(schedule):
                reason = "no agent has this schedule yet; boot or reload the domain"
            elif it.state is RecurrenceState.ACTIVE and following and following <= now:
                waits = is_waiting_for(recurrence, it.latest_status)
                reason = f"it is due, and waits for {f'request {it.latest}' if waits else 'an agent'}"
            found.append(
                RecurrenceStatus(
                    name,
                    recurrence.task.name,
                    schedule.describe(),
                    it.state,
                    None if following is None else local(following, schedule.zone),
                    it.latest,
                    reason,
                )
            )
        return found

    def request(self, record: RequestRecord) -> Request:
        terms = self.records.terms(record.terms)
        worker = ProcessIdentity.decode(record.worker) if record.worker else None
        due = record.status is Status.QUEUED and record.due <= self.records.now
        posted = outbox.report_of(self.records.transaction, record.instance) if record.ended else None
        distribution, delay, report = distribution_status.describe(posted)
        return Request(
            instance=record.instance,
            name=terms.task.name,
            status=Status.BLOCKED if due and self._is_blocked(record.terms) else record.status,
            reason=self._reason(record) or delay,
            message=record.message,
            progress=record.progress or self._progress(record),
            exit_code=record.exit_code,
            params=json.loads(record.params),
            user=terms.user,
            run_control=record.run_control,
            key=record.request_key,
            program=terms.task.run or shlex.join(terms.task.command) or None,
            type=terms.task.type,
            category=terms.task.category,
            server=terms.server if record.status in IN_LINE else record.server or terms.server,
            assignment=record.assignment,
            host=worker.host if worker else None,
            pid=worker.process.pid if worker else None,
            attempt=record.attempt,
            job=record.parent,
            items=tuple(item.instance for item in self._items_of(record)),
            recurrence=record.series,
            scheduled=moment(record.instant),
            recovers=record.recovers,
            partition=terms.task.partition,
            distribution=distribution,
            report=report,
            submitted=moment(record.submitted),
            due=moment(record.due),
            started=moment(record.started),
            ended=moment(record.ended),
        )

    def _progress(self, record: RequestRecord) -> str | None:
        if record.worker and record.status not in SUCCEEDED:
            return output.read_progress(self._definitions.storage.output, record.instance)
        return None

    @cached_property
    def _admission(self) -> Admission:
        servers = {name: listing.server for name, listing in self.listings.items()}
        return Admission(servers, self.slots, self.records.now)

    @cached_property
    def _is_stale(self) -> bool:
        servers = {name: it.server for name, it in self.listings.items() if it.server.alive}
        return any(
            name in servers and servers[name].setup.agent != it
            for name, it in self._definitions.agents.items()
        )

    def _wait(self, terms: int) -> Wait | None:
        if terms not in self._waits:
            self._waits[terms] = self._admission.why(self.records.terms(terms))
        return self._waits[terms]

    def _is_blocked(self, terms: int) -> bool:
        wait = self._wait(terms)
        return wait is not None and wait.stage is WaitStage.LIMIT

    def _having(self, status: Status) -> ColumnElement[bool]:
        if status not in (Status.QUEUED, Status.BLOCKED):
            return c.status == status.value
        lanes = [lane.key for lane in self.records.lanes() if self._is_blocked(terms_of(lane.key))]
        blocked = and_(c.lane.in_(lanes), c.due <= self.records.now)
        return and_(c.status == Status.QUEUED.value, blocked if status is Status.BLOCKED else ~blocked)

    def _items_of(self, job: RequestRecord) -> list[RequestRecord]:
        if job.instance not in self._items:
            self._items[job.instance] = self.records.items(job)
        return self._items[job.instance]

    def _reason(self, record: RequestRecord) -> str | None:
        status, is_job = record.status, self.records.terms(record.terms).is_job
        if status in IN_LINE:
            if record.due > self.records.now:
                return f"it is not due until {shown(moment(record.due))}"
            wait = self._wait(record.terms)
            if wait is None:
                return "it is ready, and waits for an agent's next cycle"
            return wait.reason + "; the file has changes that await `poolmgr reload`" * self._is_stale
        if status is Status.HOLD:
            return "it is held, until `poolmgr job release`"
        if status is Status.PENDING:
            assert record.parent
            return self._turn(self.records.get(record.parent))
        if status in FINISHED:
            return None
        if is_job:
            return self._awaited(record)
        if record.server in self.listings and not self.listings[record.server].server.alive:
            return f"{record.server} is down, and this will be looked into once its runner has gone"
        if status is Status.INITIATED:
            return f"it waits for a free runner on {record.server}"
        return "its process is being ended" if status is Status.CANCEL else None

    def _turn(self, job: RequestRecord) -> str:
        if job.status in FINISHED:
            return f"its job ({job.instance}) ended as {job.status}"
        return (job.started and self._awaited(job)) or f"its job ({job.instance}) has not started"

    def _awaited(self, job: RequestRecord) -> str | None:
        left = [item for item in self._items_of(job) if item.status not in FINISHED]
        return (
            f"it waits for {self.records.terms(left[0].terms).task.name} ({left[0].instance})"
            if left
            else None
        )
