"""The steps of a scheduling cycle, in order."""

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.rules.agents import ServerStatus
from poolmgr.batch.rules.detectors import FailureDetector
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.scheduling.heartbeat import Heartbeat, announce_status_changes, mark_dead_agents
from poolmgr.batch.scheduling.lease import AgentLease
from poolmgr.batch.scheduling.purge import Purger
from poolmgr.batch.scheduling.reconcile import reconcile
from poolmgr.batch.scheduling.recurrences import RecurrenceSubmitter
from poolmgr.batch.scheduling.runner_calls import RunnerCalls
from poolmgr.batch.scheduling.start import start_requests
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import Records
from poolmgr.store.backend import Unavailable


class CycleRunner:
    def __init__(
        self,
        database: Database,
        lease: AgentLease,
        definitions: Definitions,
        calls: RunnerCalls,
        heartbeat: Heartbeat,
    ) -> None:
        self._database, self._lease, self._calls, self._heartbeat = database, lease, calls, heartbeat
        self._detector = FailureDetector()
        self._applied: Definitions | None
        lease.acquire(database, definitions)
        self._use(definitions)

    def run(self, definitions: Definitions, *, closing: bool) -> Cycle | None:
        """Run and commit one cycle. Return None if another agent holds the lease. May raise Unavailable."""
        edited = definitions is not self._applied
        try:
            with self._database.locked_transaction() as transaction:
                servers = self._lease.check(transaction, definitions, edited=edited, regain=not closing)
                if not servers:
                    return None
                cycle = Cycle(Records(transaction), self._lease.name, servers)
                self._run_steps(cycle, closing=closing, may_start=not edited)
        except Unavailable:
            self._detector.record_outage()
            # An agent's commits are not durable, so a crash may have lost the definitions that it stored.
            self._applied = None
            raise
        if edited:
            self._use(definitions)
            cycle.wake_by(cycle.now)
        self._purger.scan_output()
        return cycle

    def _use(self, definitions: Definitions) -> None:
        self._applied = definitions
        self._recurrences, self._purger = RecurrenceSubmitter(definitions.recurrences), Purger(definitions)

    def _run_steps(self, cycle: Cycle, *, closing: bool, may_start: bool) -> None:
        records, agent = cycle.records, cycle.server.config.agent
        cycle.wake_by(cycle.now + agent.sleep)
        self._detector.record_cycle(cycle.now, agent.heartbeat)
        self._heartbeat.beat(cycle, closing=closing, trouble=self._calls.unreachable)
        mark_dead_agents(cycle, self._detector)
        cycle.active = records.active()
        reconcile(cycle, self._calls, self._detector)
        if records.transaction.changed:
            self._heartbeat.beat(cycle, closing=closing, trouble=self._calls.unreachable)
            cycle.active = records.active()
        announce_status_changes(cycle)
        if may_start and cycle.server.status is not ServerStatus.DOWN:
            self._recurrences.submit_due(cycle)
            self._purger.purge(cycle)
            start_requests(cycle)
