"""A request's life from its submission to its end, with all that follows from each step."""

import json
from collections.abc import Mapping
from typing import Any

from poolmgr.batch.definitions.tasks import Task
from poolmgr.batch.rules import jobs
from poolmgr.batch.rules.status import FAILED, FINISHED, Status
from poolmgr.batch.rules.terms import Terms
from poolmgr.batch.store import series
from poolmgr.batch.store.records import Record, Records, storable
from poolmgr.errors import Error

# A command gets them in one environment variable, which Linux limits to 128 KiB.
LARGEST_PARAMS = 2**16

UNRUN = dict.fromkeys(("worker", "beat", "verdict", "progress", "exit_code", "started", "ended"))


def encode_params(params: Mapping[str, Any]) -> str:
    if not all(isinstance(name, str) for name in params):
        raise TypeError("the names of parameters must be text")
    text = json.dumps(dict(params), allow_nan=False, separators=(",", ":"))
    if len(text) > LARGEST_PARAMS:
        raise Error(f"the parameters take {len(text)} bytes, and the limit is {LARGEST_PARAMS}; pass a file's name")
    return text


def submit(
    records: Records,
    task: Task,
    params: Mapping[str, Any],
    user: str,
    server: str | None,
    *,
    due: float,
    run_control: str | None = None,
    within: tuple[str, ...] = (),
    **values: Any,
) -> int:
    """A job's items inherit its parameters and its server, except where they have their own."""
    params = {**params, **task.params} if within else {**task.params, **params}
    server = (task.server or server) if within else (server or task.server)
    terms = Terms(task=task.model_copy(update={"params": {}, "items": ()}), user=user, server=server, within=within)
    status = Status.PENDING if within else Status.QUEUED
    instance = records.add(terms, status, due=due, params=encode_params(params), run_control=run_control, **values)
    for item in task.items:
        submit(records, item, params, user, server, due=due, run_control=run_control, within=(*within, task.name), parent=instance)
    return instance


def begin_job(records: Records, job: Record, server: str) -> None:
    started = records.move(job, Status.PROCESSING, server=server, started=records.now, message=None)
    assert started
    advance(records, started, beginning=True)


def withdraw(records: Records, record: Record) -> bool:
    """Put back a request that no runner has claimed."""
    return bool(records.move(record, Status.RESTART if record.retried else Status.QUEUED))


def end(records: Records, record: Record, status: Status, message: str | None, **values: Any) -> bool:
    """With the retry, the recovery and the job's next step. False if its runner ended it first."""
    terms = records.terms(record.terms)
    task, message = terms.task, message and storable(message)
    if status is Status.ERROR and not terms.is_job and task.restartable and record.retried < task.retries:
        again = {"attempt": record.attempt + 1, "retried": record.retried + 1, "due": records.now + task.retry_delay}
        return bool(records.move(record, Status.RESTART, message=message, **UNRUN, **again))
    if not records.move(record, status, message=message, ended=records.now, **values):
        return False
    if status in FAILED and task.recovery:
        submit(
            *(records, task.recovery, json.loads(record.params), terms.user, task.recovery.server or terms.server),
            due=records.now,
            run_control=record.run_control,
            recovers=record.instance,
        )
    if status in FAILED and record.series:
        series.note_failure(records.transaction, record.series, f"request {record.instance} ended as {status}")
    if record.parent:
        advance(records, records.get(record.parent))
    return True


def advance(records: Records, job: Record, *, beginning: bool = False) -> None:
    if job.status not in (Status.PROCESSING, Status.CANCEL):
        return
    members = {item.instance: item for item in records.items(job)}
    if job.status is Status.CANCEL:
        if all(item.status in FINISHED for item in members.values()):
            end(records, job, Status.CANCELLED, job.message)
        return
    items = [jobs.Item(number, records.terms(item.terms).task, item.status) for number, item in members.items()]
    step = jobs.step(records.terms(job.terms).task, items, beginning=beginning)
    for item in step.release:
        records.move(members[item.instance], Status.QUEUED)
    if step.ending:
        end(records, job, step.ending, step.message)
