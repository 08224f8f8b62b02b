"""An autopilot's built-in program. It counts outside any transaction, then decides and submits in one."""

import dataclasses
import traceback

from poolmgr.batch.api.run import Run
from poolmgr.batch.autopilot import rows
from poolmgr.batch.autopilot.rules import RowDecision, RowState, decide
from poolmgr.batch.definitions.model.tasks import AutopilotRow
from poolmgr.batch.execution.programs import invoke
from poolmgr.batch.execution.run_state import RunState
from poolmgr.batch.store import run_controls, submitting
from poolmgr.batch.store.records import Records, Refusal, storable
from poolmgr.errors import Error
from ubb.diagnostics import brief


def run_autopilot(run: Run, run_state: RunState) -> None:
    warnings, submitted = [], []
    for row in run_state.task.rows:
        run.progress(f"counting for {row.name}")
        before, after = _decide_row(run, run_state, row)
        print(f"{row.name}: {after.decision}: {after.reason}")
        if after.decision == RowDecision.SUBMIT:
            submitted.append(f"{row.name} ({after.latest})")
        if after.decision == RowDecision.FAULT or after.decision == RowDecision.CEILING != before.decision:
            warnings.append(f"{row.name}: {after.reason}")
    run.progress(f"submitted {', '.join(submitted) or 'nothing'}")
    if warnings:
        run.warn("; ".join(warnings))


def _decide_row(run: Run, run_state: RunState, row: AutopilotRow) -> tuple[RowState, RowState]:
    """Submit the row if it is due. Return its state before and after."""
    database = run_state.database
    with database.reading() as transaction:
        tick = run.scheduled.timestamp() if run.scheduled else transaction.now
        active = rows.read(transaction, run.name, row).is_active(row)
        running = rows.in_flight(Records(transaction), row)  # If this ends now, the count is stale.
    count, fault = _count(run, run_state, row) if active else (None, "")
    with database.locked_transaction() as transaction:
        records, before = Records(transaction), rows.read(transaction, run.name, row)
        if before.tick is not None and tick <= before.tick <= transaction.now:
            return before, before._replace(
                decision=RowDecision.WAIT, reason="another run has decided already"
            )
        since = tick if before.since is None else before.since
        state = before._replace(tick=tick, backlog=count, since=since)
        if not (active and before.is_active(row)):
            decision, reason, state = RowDecision.OFF, "it is switched off", state._replace(since=None)
        elif count is None:
            decision, reason = RowDecision.FAULT, fault
        else:
            decision, reason = decide(row, tick - since, count, running or rows.in_flight(records, row))
        if decision is RowDecision.SUBMIT:
            try:
                latest = submitting.submit(records, row.task, {}, row.user, run_control=row.run_control)
                state = state._replace(since=tick, latest=latest)
            except Refusal as error:
                decision, reason = RowDecision.FAULT, str(error)
        state = state._replace(decision=decision.value, reason=storable(reason))
        rows.write(transaction, run.name, row, state)
    return before, state


def _count(run: Run, run_state: RunState, row: AutopilotRow) -> tuple[int | None, str]:
    """Return the row's count, or else None and the reason."""
    counting = row.task.count
    assert counting
    try:
        with run_state.database.reading() as transaction:
            control = run_controls.read(transaction, row.user, row.run_control, autopilot=True)
        control.check_for_autopilot([row.task])
        params = row.task.params | control.params
        if counting.sql:
            return _checked_count(int(run.db.execute(counting.sql, **params).scalar_one() or 0)), ""
        own = dataclasses.replace(
            run, name=row.task.name, params=params, user=row.user, run_control=row.run_control
        )
        return _checked_count(invoke(counting.run or "", own)), ""
    except Error as error:
        return None, str(error)
    except Exception as error:
        traceback.print_exc()
        return None, "its count failed: " + traceback.format_exception_only(error)[0].partition("\n")[0]
    finally:
        run_state.roll_back()


def _checked_count(count: object) -> int:
    if not (isinstance(count, int) and 0 <= count < 2**63):
        raise Error(f"its count must be a whole number from 0, and is {brief(repr(count))}")
    return count
