"""A request's life from its submission to its end, with all that follows from each step."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.rules import jobs
from poolmgr.batch.rules.admission_key import AdmissionKey
from poolmgr.batch.rules.status import FAILED, FINISHED, Status
from poolmgr.batch.store import deliveries, recurrences
from poolmgr.batch.store.records import Records, RequestRecord, storable
from poolmgr.errors import Error

# A command gets them in one environment variable, which Linux limits to 128 KiB.
LARGEST_PARAMS = 2**16

UNRUN = dict.fromkeys(("worker", "beat", "verdict", "progress", "exit_code", "started", "ended"))


class TooLarge(Error):
    pass


def encode_params(params: Mapping[str, Any]) -> str:
    if not all(isinstance(name, str) for name in params):
        raise TypeError("the names of parameters must be text")
    text = json.dumps(dict(params), allow_nan=False, separators=(",", ":"))
    if len(text) > LARGEST_PARAMS:
        raise TooLarge(
            f"the parameters take {len(text)} bytes, and the limit is {LARGEST_PARAMS}; pass a file's name"
        )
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
    instant: float | None = None,
    **values: Any,
) -> int:
    """If it raises TooLarge, it has written nothing."""
    terms = AdmissionKey(task=task, user=user, server=server or task.server)
    plan = _plan(terms, {**task.params, **params})
    shared = {"due": due, "run_control": run_control, "instant": instant}
    return _add(records, plan, Status.QUEUED, shared, **values)


class _Plan(NamedTuple):
    terms: AdmissionKey
    params: str
    items: list["_Plan"]


def _plan(terms: AdmissionKey, params: Mapping[str, Any]) -> _Plan:
    """A job's items inherit its parameters, over their defaults, and its server, unless they have one."""
    task, within = terms.task.split_into_partitions(), (*terms.within, terms.task.name)
    items = [
        _plan(
            AdmissionKey(task=item, user=terms.user, server=item.server or terms.server, within=within),
            {**item.params, **params, **item.item_params},
        )
        for item in task.items
    ]
    bare = task.model_copy(update={"params": {}, "item_params": {}, "items": ()})
    return _Plan(terms.model_copy(update={"task": bare}), encode_params(params), items)


def _add(records: Records, plan: _Plan, status: Status, shared: dict[str, Any], **values: Any) -> int:
    instance = records.add(plan.terms, status, params=plan.params, **shared, **values)
    for item in plan.items:
        _add(records, item, Status.PENDING, shared, parent=instance)
    return instance


def begin_job(records: Records, job: RequestRecord, server: str) -> None:
    started = records.move(job, Status.PROCESSING, server=server, started=records.now, message=None)
    assert started
    advance(records, started, beginning=True)


def withdraw(records: Records, record: RequestRecord) -> bool:
    """Put back a request that no runner has claimed."""
    return bool(records.move(record, Status.RESTART if record.retried else Status.QUEUED))


def end(records: Records, record: RequestRecord, status: Status, message: str | None, **values: Any) -> bool:
    """With the retry, the recovery and the job's next step. False if its runner ended it first."""
    terms = records.terms(record.terms)
    task, message = terms.task, message and storable(message)
    if status is Status.ERROR and not terms.is_job and task.restartable and record.retried < task.retries:
        again = {
            "attempt": record.attempt + 1,
            "retried": record.retried + 1,
            "due": records.now + task.retry_delay,
        }
        return bool(records.move(record, Status.RESTART, message=message, **UNRUN, **again))
    if not (ended := records.move(record, status, message=message, ended=records.now, **values)):
        return False
    deliveries.enqueue_deliveries(records, ended)
    if status in FAILED and task.recovery:
        _recover(records, record, task.recovery, terms)
    if status in FAILED and record.series:
        recurrences.note_failure(
            records.transaction, record.series, f"request {record.instance} ended as {status}"
        )
    if record.parent:
        advance(records, records.get(record.parent))
    return True


def _recover(records: Records, record: RequestRecord, recovery: Task, terms: AdmissionKey) -> None:
    """With its own parameters alone, if there is no room for those of the failed request too."""
    for params in (json.loads(record.params), dict[str, Any]()):
        with contextlib.suppress(TooLarge):
            submit(
                *(records, recovery, params, terms.user, recovery.server or terms.server),
                due=records.now,
                run_control=record.run_control,
                instant=record.instant,
                recovers=record.instance,
            )
            return


def advance(records: Records, job: RequestRecord, *, beginning: bool = False) -> None:
    if job.status not in (Status.PROCESSING, Status.CANCEL):
        return
    members = {item.instance: item for item in records.items(job)}
    if job.status is Status.CANCEL:
        if all(item.status in FINISHED for item in members.values()):
            end(records, job, Status.CANCELLED, job.message)
        return
    items = [
        jobs.Item(
            number,
            records.terms(it.terms).task,
            Status(it.verdict) if it.status is Status.HOLD and it.verdict else it.status,
        )
        for number, it in members.items()
    ]
    step = jobs.step(records.terms(job.terms).task, items, beginning=beginning)
    for member in (members[item.instance] for item in step.release):
        records.move(member, Status.HOLD if member.status is Status.HOLD else Status.QUEUED, verdict=None)
    if step.ending:
        end(records, job, step.ending, step.message)
