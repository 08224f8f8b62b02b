"""The server list."""

import functools
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select, update

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.rules.agents import AgentConfig, AgentState, DesiredState
from poolmgr.batch.store.schema import agents
from poolmgr.store.database import Transaction

_ALL = select(agents).order_by(agents.c.name)
_ONE = update(agents).where(agents.c.name == bindparam("agent"))
_setup = functools.lru_cache(256)(AgentConfig.model_validate_json)


class AgentRow(NamedTuple):
    server: AgentState
    life: str | None = None  # the worker that holds the name
    cpu: float | None = None
    memory: float | None = None


def read(transaction: Transaction, definitions: Definitions) -> dict[str, AgentRow]:
    """With those that the file defines, but that have never started."""
    found = {
        name: AgentRow(
            AgentState(name, _setup(setup), life is not None, beat, DesiredState(order), *state),
            life,
            cpu,
            memory,
        )
        for name, setup, life, beat, order, *state, cpu, memory in transaction.execute(_ALL).all()
    }
    for name, agent in definitions.agents.items():
        if name not in found:
            found[name] = AgentRow(AgentState(name, AgentConfig().following(agent, definitions.assignments)))
    return found


def setup_of(transaction: Transaction, name: str | None) -> AgentConfig:
    return _setup(transaction.execute(select(agents.c.setup).filter_by(name=name)).scalar() or "{}")


def save(transaction: Transaction, name: str, setup: AgentConfig, **values: Any) -> None:
    values["setup"] = setup.model_dump_json(exclude_defaults=True)
    blank = {"name": name, "beat": 0, "orders": DesiredState.RUN.value, "closing": False}
    transaction.execute(transaction.database.backend.insert_new(agents), blank | values)
    write(transaction, name, **values)
    transaction.changed = True


def write(transaction: Transaction, name: str, **values: Any) -> None:
    transaction.execute(_ONE, values | {"agent": name})
