"""Listing the rows of autopilots, and switching them on and off."""

from typing import Any

from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.api.scheduler import BatchContext
from poolmgr.batch.autopilot import rows
from poolmgr.batch.definitions import look_up


def list_rows(batch: BatchContext) -> list[dict[str, Any]]:
    """Return every row of every autopilot, with the fields that `--json` prints."""
    found = []
    with batch.database.reading() as transaction:
        for task in batch.definitions.tasks.values():
            for row in task.rows:
                state = rows.read(transaction, task.name, row)
                found.append(
                    {
                        "autopilot": task.name,
                        "row": row.name,
                        "process": row.task.name,
                        "run_control": row.run_control,
                        "active": state.is_active(row),
                        "count": state.backlog,
                        "wait": None if state.since is None else round(transaction.now - state.since, 3),
                        "latest": state.latest,
                        "decided": to_datetime(state.tick),
                        "decision": state.decision,
                        "reason": state.reason or f"{task.name} has not run yet",
                    }
                )
    return found


def switch(batch: BatchContext, autopilot: str, row: str, on: bool) -> None:
    autopilots = {name: task for name, task in batch.definitions.tasks.items() if task.rows}
    defined = {entry.name: entry for entry in look_up("autopilot", autopilot, autopilots).rows}
    with batch.database.locked_transaction() as transaction:
        rows.switch(transaction, autopilot, look_up("row", row, defined), on)
