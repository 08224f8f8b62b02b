"""An agent's hold on its name. It decides nothing in a cycle unless it finds the name still its own."""

import dataclasses
import platform
import time

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentConfig, AgentState, DesiredState
from poolmgr.batch.rules.leases import FailureDetector
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import agents, numbering, recurrences
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error
from poolmgr.store.database import Transaction

_LONGEST_WATCH = 45.0  # seconds; a start has a limit of its own
_LOOK = 0.1


class AgentLease:
    def __init__(self, name: str, worker: ProcessIdentity) -> None:
        self.name = name
        self._worker = worker
        self._life = self._worker.encode()

    def take(self, database: Database, definitions: Definitions) -> None:
        """At the start. A holder on another host is watched, until it beats again or its lease runs out."""
        name, system = self.name, platform.system().lower()
        if (defined := definitions.agent(name).os) not in (None, system):
            raise Error(f"the agent {name} is defined for {defined}, and this host runs {system}")
        first_beat, used = None, output.highest_instance(definitions.storage.output)
        while True:
            with database.locked_transaction() as transaction:
                listing = agents.read(transaction, definitions).get(name)
                holder = ProcessIdentity.decode(listing.life) if listing and listing.life else None
                if (
                    not listing
                    or not holder
                    or self._succeeds(holder)
                    or _is_vacant(listing, transaction.now)
                ):
                    self._occupy(transaction, definitions)
                    numbering.continue_after(transaction, used)
                    agents.write(transaction, name, announced=None)
                    if (
                        listing and not holder and listing.server.order is DesiredState.STOP
                    ):  # it lasts until a boot
                        agents.write(transaction, name, orders=DesiredState.RUN.value)
                    return
            server = listing.server
            first_beat = first_beat or server.beat
            left = server.beat + server.lease - transaction.now
            if holder.is_local or server.beat != first_beat or left > _LONGEST_WATCH:
                raise Error(
                    f"the agent {name} is running already, as pid {holder.process.pid} on {holder.host}; "
                    "stop it, or give this one another name with -S"
                    + f". If that host is dead, the name is free in {left:.0f} s"
                    * (not holder.is_local)
                )
            time.sleep(_LOOK)

    def hold(
        self, transaction: Transaction, definitions: Definitions, *, edited: bool, regain: bool
    ) -> dict[str, AgentState]:
        """The servers, or none if the name is another's. One that was frozen or replaced may `regain` it."""
        listings = agents.read(transaction, definitions)
        own = listings.get(self.name)
        held = own is not None and own.life == self._life
        if not held and not (regain and (own is None or _is_vacant(own, transaction.now))):
            return {}
        if edited or not held:
            self._occupy(transaction, definitions)
            listings = agents.read(transaction, definitions)
        return {name: listing.server for name, listing in listings.items()}

    def release(self, database: Database, definitions: Definitions) -> None:
        with database.locked_transaction() as transaction:
            own = agents.read(transaction, definitions).get(self.name)
            if own and own.life == self._life:
                agents.write(transaction, self.name, life=None)
                transaction.changed = True

    def _succeeds(self, holder: ProcessIdentity) -> bool:
        """`restart` starts the new server before it stops the old."""
        return (holder.host, holder.domain) == (self._worker.host, self._worker.domain)

    def _occupy(self, transaction: Transaction, definitions: Definitions) -> None:
        """And apply the file."""
        peers = {name: listing.server for name, listing in agents.read(transaction, definitions).items()}
        own = peers.pop(self.name, None)
        setup = own.setup if own else AgentConfig()
        setup = setup.following(definitions.agent(self.name), definitions.assignments)
        setup = setup.starting(platform.system().lower(), peers.values())
        setup = setup.model_copy(update={"host": self._worker.host})
        agents.save(transaction, self.name, setup, life=self._life, beat=transaction.now, closing=False)
        for recurrence in definitions.recurrences.values():
            recurrences.enrol(transaction, recurrence)


def _is_vacant(listing: agents.AgentRow, now: float) -> bool:
    if listing.life is None or not listing.server.as_of(now).alive:
        return True
    holder = ProcessIdentity.decode(listing.life)
    return holder.is_local and holder.process.wait(0)


def declare_dead(cycle: Cycle, contact: FailureDetector) -> None:
    for name, server in cycle.servers.items():
        if name != cycle.name and server.alive and contact.expired(server.beat, server.lease):
            agents.write(cycle.records.transaction, name, life=None)
            cycle.records.transaction.changed = True
            cycle.servers[name] = dataclasses.replace(server, alive=False)
            cycle.notes.append(f"{name} is down: it has had no heartbeat for {cycle.now - server.beat:.1f} s")
