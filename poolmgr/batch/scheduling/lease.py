"""An agent's lease on its name. A cycle decides nothing unless it finds that the agent still holds it."""

import platform
import time

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentConfig, AgentState, DesiredState
from poolmgr.batch.store import agents, recurrences, submitting
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error
from poolmgr.store.database import Transaction

_MAX_WAIT = 45.0  # An agent waits no longer than this for a lease, since a server's start has a timeout.
_POLL_INTERVAL = 0.1


class AgentLease:
    def __init__(self, name: str, identity: ProcessIdentity) -> None:
        self.name = name
        self._identity = identity
        self._holder = identity.encode()

    def acquire(self, database: Database, definitions: Definitions) -> None:
        """Take the lease at startup. If another host holds it, wait for its next heartbeat or its expiry."""
        name, system = self.name, platform.system().lower()
        if (defined := definitions.agent(name).os) not in (None, system):
            raise Error(f"the agent {name} is defined for {defined}, and this host runs {system}")
        first_beat, used = None, output.highest_instance(definitions.storage.output)
        while True:
            with database.locked_transaction() as transaction:
                row = agents.read(transaction, definitions).get(name)
                holder = ProcessIdentity.decode(row.holder) if row and row.holder else None
                if not row or not holder or self._replaces(holder) or _is_free(row, transaction.now):
                    self._take(transaction, definitions)
                    submitting.number_after(transaction, used)
                    agents.write(transaction, name, announced=None)
                    if row and not holder and row.server.desired is DesiredState.STOP:  # A boot ends a stop.
                        agents.write(transaction, name, orders=DesiredState.RUN.value)
                    return
            first_beat = first_beat or row.server.beat
            left = row.server.beat + row.server.lease - transaction.now
            if holder.is_local or row.server.beat != first_beat or left > _MAX_WAIT:
                expiry = f". If that host is dead, the name is free in {left:.0f} s" * (not holder.is_local)
                raise Error(
                    f"the agent {name} is running already, as pid {holder.process.pid} on {holder.host}; "
                    f"stop it, or give this one another name with -S{expiry}"
                )
            time.sleep(_POLL_INTERVAL)

    def check(
        self, transaction: Transaction, definitions: Definitions, *, edited: bool, regain: bool
    ) -> dict[str, AgentState]:
        """Return every server's state, or nothing if the lease is lost. `regain` retakes a free lease."""
        rows = agents.read(transaction, definitions)
        own = rows.get(self.name)
        held = own is not None and own.holder == self._holder
        if not held and not (regain and (own is None or _is_free(own, transaction.now))):
            return {}
        if edited or not held:
            self._take(transaction, definitions)
            rows = agents.read(transaction, definitions)
        return {name: row.server for name, row in rows.items()}

    def release(self, database: Database, definitions: Definitions) -> None:
        with database.locked_transaction() as transaction:
            own = agents.read(transaction, definitions).get(self.name)
            if own and own.holder == self._holder:
                agents.write(transaction, self.name, life=None)
                transaction.changed = True

    def _replaces(self, holder: ProcessIdentity) -> bool:
        """Say whether the holder is in this domain. `poolmgr restart` starts the new agent first."""
        return (holder.host, holder.domain) == (self._identity.host, self._identity.domain)

    def _take(self, transaction: Transaction, definitions: Definitions) -> None:
        """Take the agent's name, and save its settings and the recurrences from the batch file."""
        peers = {name: row.server for name, row in agents.read(transaction, definitions).items()}
        config = peers.pop(self.name).config if self.name in peers else AgentConfig()
        config = config.with_file(definitions.agent(self.name), definitions.assignments)
        config = config.started_on(platform.system().lower(), peers.values())
        config = config.model_copy(update={"host": self._identity.host})
        agents.save(transaction, self.name, config, life=self._holder, beat=transaction.now, closing=False)
        for recurrence in definitions.recurrences.values():
            recurrences.register(transaction, recurrence)


def _is_free(row: agents.AgentRow, now: float) -> bool:
    if row.holder is None or not row.server.as_of(now).alive:
        return True
    holder = ProcessIdentity.decode(row.holder)
    return holder.is_local and holder.process.wait(0)
