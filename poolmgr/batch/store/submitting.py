"""How programs, recurrences, autopilots and daemons put a request in the queue."""

from collections.abc import Mapping
from typing import Any

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.store import lifecycle, run_controls
from poolmgr.batch.store.records import Records
from ubb.diagnostics import brief

Refusal = (run_controls.Unusable, lifecycle.TooLarge)


def submit(
    records: Records,
    task: Task,
    params: Mapping[str, Any],
    user: str,
    *,
    run_control: str | None = None,
    server: str | None = None,
    due: float | None = None,
    **values: Any,
) -> int:
    """If it raises a Refusal, it has written nothing."""
    transaction = records.transaction
    control = (
        run_controls.read(transaction, user, run_control) if run_control else run_controls.RunControl({})
    )
    if control.frequency == "never":
        raise run_controls.Unusable(
            f"the run control {brief(run_control or '')} has the frequency `never`; save it again"
        )
    due = records.now if due is None else due
    instance = lifecycle.submit(
        records, task, {**control.params, **params}, user, server, due=due, run_control=run_control, **values
    )
    if run_control and control.frequency == "once":
        run_controls.write(transaction, user, run_control, control._replace(frequency="never"))
    return instance
