"""The operator's commands to an agent or a recurrence. They are stored, and agents act on them later."""

import dataclasses

from poolmgr.batch.definitions import look_up
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.rules.agents import Binding, DesiredState, check_binding
from poolmgr.batch.store import agents
from poolmgr.errors import Error
from poolmgr.store.database import Transaction
from ubb.diagnostics import brief


class AgentCommands:
    def __init__(self, transaction: Transaction, definitions: Definitions, agent: str) -> None:
        self._transaction = transaction
        self._definitions = definitions
        self._servers = {name: row.server for name, row in agents.read(transaction, definitions).items()}
        self._name = agent
        self._config = look_up("agent", agent, self._servers).config

    def set_desired_state(self, desired: DesiredState) -> str | None:
        """Set the agent's desired state. Return why it now starts no request, if that is so."""
        agents.save(self._transaction, self._name, self._config, orders=desired.value)
        now = self._transaction.now
        return dataclasses.replace(self._servers[self._name].as_of(now), desired=desired).pause_reason(now)

    def switch_dispatcher(self, on: bool) -> None:
        agents.save(self._transaction, self._name, self._config.model_copy(update={"dispatcher": on}))

    def bind(self, assignment: str, *, exclusive: bool) -> list[str]:
        """Bind a work assignment to the agent, and return any warnings."""
        chosen = look_up("work assignment", assignment, self._definitions.assignments)
        binding = Binding(assignment=chosen, exclusive=exclusive)
        tasks = self._definitions.tasks.values()
        warnings = check_binding(self._name, binding, self._servers, tasks, self._transaction.now)
        agents.save(self._transaction, self._name, self._config.with_binding(binding))
        return warnings

    def unbind(self, assignment: str) -> None:
        bindings = dict(self._config.bindings)
        if bindings.pop(assignment, None) is None:
            bound = ", ".join(bindings) or "no binding"
            raise Error(f"{brief(assignment)} is not bound to {self._name}, which has {bound}")
        agents.save(self._transaction, self._name, self._config.model_copy(update={"bindings": bindings}))
