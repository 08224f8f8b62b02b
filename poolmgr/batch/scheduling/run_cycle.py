"""An agent's duties, in the order in which a cycle does them."""

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.rules.agents import ServerStatus
from poolmgr.batch.rules.leases import FailureDetector
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.scheduling.heartbeat import Heartbeat
from poolmgr.batch.scheduling.lease import AgentLease, declare_dead
from poolmgr.batch.scheduling.purge import Purger
from poolmgr.batch.scheduling.reconcile import tend
from poolmgr.batch.scheduling.recurrences import RecurrenceSubmitter
from poolmgr.batch.scheduling.runner_calls import RunnerCalls
from poolmgr.batch.scheduling.start import launch
from poolmgr.batch.scheduling.status_notices import announce
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import Records
from poolmgr.store.backend import Unavailable


class Rounds:
    def __init__(
        self,
        database: Database,
        tenure: AgentLease,
        definitions: Definitions,
        calls: RunnerCalls,
        pulse: Heartbeat,
    ) -> None:
        self._database = database
        self._tenure = tenure
        self._calls = calls
        self._pulse = pulse
        self._contact = FailureDetector()
        tenure.take(database, definitions)
        self._definitions: Definitions | None = definitions
        self._timetable, self._purger = RecurrenceSubmitter(definitions.recurrences), Purger(definitions)

    def make(self, definitions: Definitions, *, closing: bool) -> Cycle | None:
        """A committed cycle, or None if the name is another agent's. It may raise Unavailable."""
        edited = definitions is not self._definitions
        try:
            with self._database.locked_transaction() as transaction:
                servers = self._tenure.hold(transaction, definitions, edited=edited, regain=not closing)
                if not servers:
                    return None
                cycle = Cycle(Records(transaction), self._tenure.name, servers)
                self._perform(cycle, closing=closing, starting=not edited)
        except Unavailable:
            self._contact.lose()
            self._definitions = (
                None  # a crash may have undone its latest commits, so it must apply them again
            )
            raise
        if edited:
            self._definitions = definitions
            self._timetable, self._purger = RecurrenceSubmitter(definitions.recurrences), Purger(definitions)
            cycle.wake_by(cycle.now)
        self._purger.survey()
        return cycle

    def _perform(self, cycle: Cycle, *, closing: bool, starting: bool) -> None:
        records, agent = cycle.records, cycle.server.setup.agent
        cycle.wake_by(cycle.now + agent.sleep)
        self._contact.touch(cycle.now, agent.heartbeat)
        self._pulse.beat(cycle, closing=closing, trouble=self._calls.trouble)
        declare_dead(cycle, self._contact)
        cycle.active = records.active()
        tend(cycle, self._calls, self._contact)
        if records.transaction.changed:
            self._pulse.beat(cycle, closing=closing, trouble=self._calls.trouble)
            cycle.active = records.active()
        announce(cycle)
        if starting and cycle.server.status is not ServerStatus.DOWN:
            self._timetable.advance(cycle)
            self._purger.purge(cycle)
            launch(cycle)
