"""What an operator can do to a server or a recurrence. Agents find it in the database."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

from poolmgr.batch.definitions.model.definitions import Definitions, Recurrence
from poolmgr.batch.rules.agents import Binding, DesiredState, check_binding
from poolmgr.batch.rules.recurring import RecurrenceState, turn
from poolmgr.batch.store import agents, recurrences
from poolmgr.errors import Error
from poolmgr.store.database import Transaction
from ubb.diagnostics import brief, suggest

T = TypeVar("T")


def named(kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        remedy = suggest(
            name, known, f"the choices are {brief(', '.join(known))}" if known else "none is defined"
        )
        raise Error(f"there is no {kind} {brief(name)}; {remedy}")
    return known[name]


class AgentCommands:
    def __init__(self, transaction: Transaction, definitions: Definitions, agent: str) -> None:
        self._transaction = transaction
        self._definitions = definitions
        self._servers = {name: it.server for name, it in agents.read(transaction, definitions).items()}
        self._name = agent
        self._setup = named("agent", agent, self._servers).setup

    def give(self, order: DesiredState) -> str | None:
        """Returns why the server now starts nothing, if that is so."""
        agents.save(self._transaction, self._name, self._setup, orders=order.value)
        now = self._transaction.now
        return dataclasses.replace(self._servers[self._name].as_of(now), order=order).pause(now)

    def switch_dispatcher(self, on: bool) -> None:
        agents.save(self._transaction, self._name, self._setup.model_copy(update={"dispatcher": on}))

    def bind(self, assignment: str, *, exclusive: bool) -> list[str]:
        """Returns warnings."""
        chosen = named("work assignment", assignment, self._definitions.assignments)
        binding = Binding(assignment=chosen, exclusive=exclusive)
        tasks = self._definitions.tasks.values()
        warnings = check_binding(self._name, binding, self._servers, tasks, self._transaction.now)
        agents.save(self._transaction, self._name, self._setup.binding(binding))
        return warnings

    def unbind(self, assignment: str) -> None:
        bindings = dict(self._setup.bindings)
        if bindings.pop(assignment, None) is None:
            bound = ", ".join(bindings) or "no binding"
            raise Error(f"{brief(assignment)} is not bound to {self._name}, which has {bound}")
        agents.save(self._transaction, self._name, self._setup.model_copy(update={"bindings": bindings}))


def set_series(transaction: Transaction, recurrence: Recurrence, state: RecurrenceState) -> None:
    name = recurrence.name
    if name not in recurrences.read(transaction):
        recurrences.enrol(transaction, recurrence)
    stored = recurrences.read(transaction)[name]
    reached = stored.reached
    # What fell due while it was stopped must not count as missed, even if no agent was there to skip it.
    while stored.state is RecurrenceState.STOPPED:
        skipped, reason, _ = turn(recurrence, stored.state, reached, None, transaction.now)
        if not skipped:
            break
        recurrences.skip(transaction, name, reached, skipped, reason)
        reached = skipped[-1]
    recurrences.write(transaction, name, state=state.value, message=None, reached=reached)
    transaction.changed = True
