"""Reading and writing the table of agents."""

import functools
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select, update

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.rules.agents import AgentConfig, AgentState, DesiredState
from poolmgr.batch.store.schema import agents
from poolmgr.store.database import Transaction

_ALL = select(agents).order_by(agents.c.name)
_UPDATE = update(agents).where(agents.c.name == bindparam("agent"))
_parse_config = functools.lru_cache(256)(AgentConfig.model_validate_json)


class AgentRow(NamedTuple):
    server: AgentState
    holder: str | None = None  # This is the encoded ProcessIdentity of the agent that holds the lease.
    cpu: float | None = None
    memory: float | None = None


def read(transaction: Transaction, definitions: Definitions) -> dict[str, AgentRow]:
    """Return every agent by name, including those that the batch file defines but that have never started."""
    found = {}
    for name, config, holder, beat, desired, *rest, cpu, memory in transaction.execute(_ALL).all():
        state = AgentState(name, _parse_config(config), bool(holder), beat, DesiredState(desired), *rest)
        found[name] = AgentRow(state, holder, cpu, memory)
    for name, agent in definitions.agents.items():
        if name not in found:
            found[name] = AgentRow(AgentState(name, AgentConfig().with_file(agent, definitions.assignments)))
    return found


def config_of(transaction: Transaction, name: str | None) -> AgentConfig:
    return _parse_config(transaction.execute(select(agents.c.setup).filter_by(name=name)).scalar() or "{}")


def save(transaction: Transaction, name: str, config: AgentConfig, **values: Any) -> None:
    """Store an agent's configuration and other columns, and create its row if it has none."""
    values["setup"] = config.model_dump_json(exclude_defaults=True)
    blank = {"name": name, "beat": 0, "orders": DesiredState.RUN.value, "closing": False}
    transaction.execute(transaction.database.backend.insert_new(agents), blank | values)
    write(transaction, name, **values)
    transaction.changed = True


def write(transaction: Transaction, name: str, **values: Any) -> None:
    transaction.execute(_UPDATE, values | {"agent": name})
