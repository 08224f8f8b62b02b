"""An agent's cycles.

A cycle follows any news from the database, the failure of a call, the end of a process that is awaited,
and anything that falls due. Failing all those, it follows the agent's sleep time.
"""

import asyncio
import contextlib
import math
import os
import time

from poolmgr.batch import output
from poolmgr.batch.definitions.model import Definitions
from poolmgr.batch.duties.calls import Calls
from poolmgr.batch.duties.cycle import Cycle
from poolmgr.batch.duties.launching import launch
from poolmgr.batch.duties.pulse import Pulse
from poolmgr.batch.duties.purging import Purger
from poolmgr.batch.duties.tending import tend
from poolmgr.batch.duties.tenure import Tenure, declare_dead
from poolmgr.batch.duties.timetable import Timetable
from poolmgr.batch.rules.leases import Contact
from poolmgr.batch.rules.servers import ServerStatus
from poolmgr.batch.store.backend import Unavailable
from poolmgr.batch.store.database import Database, Transaction
from poolmgr.batch.store.ear import Ear
from poolmgr.batch.store.records import Records

_LAST_LOOK = 0.6  # seconds to wait for runs that a shutdown is killing; it waits a second for the agent
_RETRY = 0.25


class Loop:
    """`run` takes up a thread. Other threads may call `close`, `reload` and `stop`."""

    def __init__(self, name: str, definitions: Definitions) -> None:
        self._name = name
        self._definitions = self._offered = definitions
        self._database = Database(definitions.places.database, durable=False)
        self._tenure = Tenure(name)
        self._tenure.take(self._database, definitions)
        self._events = asyncio.new_event_loop()
        self._stir = asyncio.Event()
        self._calls = Calls(name, self._stir.set)
        self._timetable, self._purger = Timetable(definitions.recurrences), Purger(definitions)
        self._contact, self._pulse = Contact(), Pulse()
        self._closing = self._done = False
        self._stop_by = math.inf
        self._plight: str | None = None

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._events) as runner:
            runner.run(self._run())

    def close(self) -> None:
        """Start nothing more, but go on tending what is running."""
        self._closing = True
        self._wake()

    def reload(self, definitions: Definitions) -> None:
        self._offered = definitions
        self._wake()

    def stop(self) -> None:
        self._stop_by = time.monotonic() + _LAST_LOOK
        self.close()

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has ended
            self._events.call_soon_threadsafe(self._stir.set)

    async def _run(self) -> None:
        with contextlib.closing(Ear(self._database)) as ear:
            while not self._done:
                ear.listen()
                self._stir.clear()
                with contextlib.ExitStack() as watches:
                    pause = self._look(watches)
                    for fd in ear.fds:
                        self._watch(fd, watches)
                    if not self._done:
                        pause = min(pause, self._stop_by - time.monotonic())
                        watches.callback(self._events.call_later(pause, self._stir.set).cancel)
                        await self._stir.wait()
        await self._calls.close()

    def _watch(self, fd: int, watches: contextlib.ExitStack) -> None:
        self._events.add_reader(fd, self._stir.set)
        watches.callback(self._events.remove_reader, fd)

    def _look(self, watches: contextlib.ExitStack) -> float:
        """Returns the seconds until the next look."""
        offered = self._offered
        try:
            with self._database.deciding() as transaction:
                cycle = self._decide(transaction, offered)
        except Unavailable as error:
            self._contact.lose()
            self._tell(f"{error}; trying again until it answers")
            self._done = self._stop_by < math.inf
            return _RETRY
        if cycle is None:
            self._tell(f"another agent has taken the name {self._name}; this one stands by")
            self._done = self._stop_by < math.inf
            return offered.agent(self._name).heartbeat
        self._tell(cycle.server.pause(cycle.now))
        if offered is not self._definitions:
            self._definitions = offered
            self._timetable, self._purger = Timetable(offered.recurrences), Purger(offered)
            cycle.wake_by(cycle.now)
        self._carry_out(cycle, watches)
        return cycle.again - cycle.now

    def _decide(self, transaction: Transaction, offered: Definitions) -> Cycle | None:
        servers = self._tenure.hold(
            transaction, offered, edited=offered is not self._definitions, regain=not self._closing
        )
        if not servers:
            return None
        agent = servers[self._name].setup.agent
        records = Records(transaction)
        cycle = Cycle(records, self._name, servers, records.now + agent.sleep)
        self._contact.touch(cycle.now, agent.heartbeat)
        self._pulse.beat(cycle, closing=self._closing, trouble=self._calls.trouble)
        declare_dead(cycle, self._contact)
        active = records.active()
        tend(cycle, active, self._calls, self._contact)
        self._pulse.beat(cycle, closing=self._closing, trouble=self._calls.trouble)
        if transaction.news:
            active = records.active()
        if cycle.server.status is not ServerStatus.DOWN and offered is self._definitions:
            self._timetable.advance(cycle)
            self._purger.purge(cycle)
            launch(cycle, active)
        if self._stop_by < math.inf:
            running = any(record.server == self._name and record.worker for record in active)
            if not running or time.monotonic() >= self._stop_by:
                self._tenure.release(cycle)
                self._done = True
        return cycle

    def _carry_out(self, cycle: Cycle, watches: contextlib.ExitStack) -> None:
        for record in cycle.withdrawn:
            self._calls.cancel(record)
        for record in cycle.started:
            self._calls.start(record, cycle.server.setup.agent.heartbeat)
        for worker in cycle.doomed:
            worker.abort()
        for process in cycle.awaited:
            if (pidfd := process.open()) is None:
                cycle.wake_by(cycle.now)
            else:
                watches.callback(os.close, pidfd)
                self._watch(pidfd, watches)
        for instance in cycle.purged:
            output.remove(self._definitions.places.output, instance)
        for note in cycle.notes:
            print(note, flush=True)

    def _tell(self, plight: str | None) -> None:
        if plight != self._plight:
            print(plight or f"{self._name} is running", flush=True)
            self._plight = plight
