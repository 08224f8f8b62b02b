"""An agent's cycles.

A cycle follows any news from the database, the failure of a call, the end of a process that is awaited,
and anything that falls due. Failing all those, it follows the agent's sleep time.
"""

import asyncio
import contextlib
import math
import os
import time

from poolmgr.batch.execution import output
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.scheduling.heartbeat import Heartbeat
from poolmgr.batch.scheduling.lease import AgentLease
from poolmgr.batch.scheduling.run_cycle import Rounds
from poolmgr.batch.scheduling.runner_calls import RunnerCalls
from poolmgr.batch.server_base import ServerConfig
from poolmgr.batch.store.database import Database
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import ChangeListener

_LAST_LOOK = 0.6  # seconds to wait for runs that a shutdown is killing; it waits a second for the agent
_RETRY = 0.25
# After a cycle has taken the last slot, the agent waits up to this long for half of the runs to end.
# Short runs then share a cycle, which halves the agent's work for each.
_BREATH = 0.01


class AgentLoop:
    """`run` takes up a thread. Other threads may call `close`, `wake` and `stop`."""

    def __init__(self, config: ServerConfig) -> None:
        name, definitions = config.name, config.definitions
        self._name, self._config = name, config
        self._output = definitions.storage.output
        self._database = Database(definitions.storage.database, durable=False)
        self._events = asyncio.new_event_loop()
        self._stir = asyncio.Event()
        self._calls = RunnerCalls(name, self._stir.set)
        self._tenure = AgentLease(name, ProcessIdentity.this())
        self._rounds = Rounds(self._database, self._tenure, definitions, self._calls, Heartbeat())
        self._closing = self._filled = False
        self._stop_by = math.inf
        self._plight: str | None = None

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._events) as runner:
            runner.run(self._run())

    def close(self) -> None:
        """Start nothing more, but go on tending what is running."""
        self._closing = True
        self.wake()

    def stop(self) -> None:
        self._stop_by = time.monotonic() + _LAST_LOOK
        self.close()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has ended
            self._events.call_soon_threadsafe(self._stir.set)

    async def _run(self) -> None:
        with contextlib.closing(ChangeListener(self._database)) as ear:
            while True:
                ear.listen()
                self._stir.clear()
                with contextlib.ExitStack() as watches:
                    left = self._stop_by - time.monotonic()
                    pause, running = self._look(watches)
                    if left <= 0 or (left < math.inf and not running):
                        break
                    if self._filled:
                        await self._calls.halving(min(pause, _BREATH))
                    for fd in ear.fds:
                        self._watch(fd, watches)
                    watches.callback(self._events.call_later(min(pause, left), self._stir.set).cancel)
                    await self._stir.wait()
        await self._calls.close()
        with contextlib.suppress(Unavailable):
            self._tenure.release(self._database, self._config.definitions)

    def _watch(self, fd: int, watches: contextlib.ExitStack) -> None:
        self._events.add_reader(fd, self._stir.set)
        watches.callback(self._events.remove_reader, fd)

    def _look(self, watches: contextlib.ExitStack) -> tuple[float, bool]:
        """The seconds until the next look, and whether a process of this agent's is running."""
        try:
            cycle = self._rounds.make(self._config.definitions, closing=self._closing)
        except Unavailable as error:
            permanent = isinstance(error, DatabaseRefused)
            plan = "nothing starts until that is corrected" if permanent else "trying again until it answers"
            self._tell(f"{error}; {plan}")
            return _RETRY, False
        if cycle is None:
            self._tell(f"another agent has taken the name {self._name}; this one stands by")
            return self._config.definitions.agent(self._name).heartbeat, False
        self._tell(cycle.server.pause(cycle.now))
        self._carry_out(cycle, watches)
        self._filled = cycle.filled
        return cycle.again - cycle.now, any(it.worker and it.server == self._name for it in cycle.active)

    def _carry_out(self, cycle: Cycle, watches: contextlib.ExitStack) -> None:
        for record in cycle.withdrawn:
            self._calls.cancel(record)
        for record in cycle.started:
            self._calls.start(record, cycle.server.setup.agent)
        for worker in cycle.doomed:
            worker.abort()
        for process in cycle.awaited:
            if (pidfd := process.open()) is None:
                cycle.wake_by(cycle.now)
            else:
                watches.callback(os.close, pidfd)
                self._watch(pidfd, watches)
        for instance in set(cycle.purged) - cycle.never_ran:
            output.remove(self._output, instance)
        for note in cycle.notes:
            print(note, flush=True)

    def _tell(self, plight: str | None) -> None:
        if plight != self._plight:
            print(plight or f"{self._name} is running", flush=True)
            self._plight = plight
