"""A daemon's life: it sleeps, runs each program of its group in turn, and sleeps again."""

import contextlib
import os
import threading
import traceback
from functools import partial

from poolmgr.batch.api.scheduler import Scheduler
from poolmgr.batch.daemons import file_watcher, log
from poolmgr.batch.daemons.program import Daemon
from poolmgr.batch.definitions.model.daemons import DaemonProgram
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.execution.programs import invoke
from poolmgr.batch.server_base import ServerConfig
from poolmgr.batch.store import agents
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error
from poolmgr.runtime import imports
from poolmgr.store.backend import Unavailable
from ubb.durations import format_duration

_LOOK = 1.0  # seconds between looks at whether it is paused, or has new settings


class Cycles:
    def __init__(self, config: ServerConfig) -> None:
        self._config, self._name = config, config.name
        places = config.definitions.storage
        self._database, self._scheduler = Database(places.database), Scheduler(places.file)
        self._scheduler._batch.has_been_good = True  # its programs submit under the last good file too
        self._worker = ProcessIdentity.this()
        self._done = 0
        self._plight: str | None = None
        os.chdir(os.path.dirname(places.file))
        imports.add_folder(os.getcwd())

    def run(self, stopping: threading.Event) -> None:
        pause = 0.0
        while not stopping.wait(min(pause, _LOOK)):
            try:
                pause = self._turn(stopping)
            except Unavailable:
                pause = _LOOK
        with contextlib.suppress(Unavailable), self._database.locked_transaction() as transaction:
            if log.state(transaction, self._name).life == self._worker.encode():
                log.write(transaction, self._name, life=None)
                log.add(transaction, self._name, None, "stopped")

    def _turn(self, stopping: threading.Event) -> float:
        """Returns how long it may sleep."""
        definitions = self._config.definitions
        if (settings := definitions.agent(self._name).daemon) is None:
            return _LOOK
        with self._database.reading() as transaction:
            now, state = transaction.now, log.state(transaction, self._name)
            server = agents.read(transaction, definitions)[self._name].server.as_of(now)
        if state.life != self._worker.encode():
            earlier = state.worker(server)
            if earlier and earlier.is_local:  # `restart` starts the new server before it stops the old
                return min(settings.sleep, _LOOK / 10)
            self._note(
                None,
                f"started as pid {self._worker.process.pid}, with the group {settings.group}",
                life=self._worker.encode(),
            )
        if (plight := server.pause_reason(now)) != self._plight:
            self._note(None, f"paused: {plight}" if plight else "going on")
            self._plight = plight
        if plight:
            return settings.sleep
        if 0 <= now - (state.ended or 0) < settings.sleep:
            return (state.ended or 0) + settings.sleep - now
        if 0 < settings.recycle <= self._done:
            self._note(None, f"recycling, after {self._done} cycles", life=None)
            self._worker.abort()
        programs = definitions.daemon_groups[settings.group]
        names = [program.name for program in programs]
        # One that has killed the daemon must not starve those after it.
        if state.program in names:
            self._note(state.program, "it was cut off; going on with the next")
            programs = programs[names.index(state.program) + 1 :]
        for program in programs:
            if not stopping.is_set():
                self._perform(program)
        with self._database.locked_transaction() as transaction:
            log.write(transaction, self._name, program=None, cycles=state.cycles + 1, ended=transaction.now)
        self._done += 1
        return settings.sleep

    def _perform(self, program: DaemonProgram) -> None:
        with self._database.locked_transaction() as transaction:
            log.write(transaction, self._name, program=program.name)
        alarm = threading.Timer(program.timeout, self._give_up, [program])
        alarm.start()
        try:
            if program.watch:
                file_watcher.look(
                    program, program.watch, self._name, self._config.definitions, self._database
                )
            else:
                note = partial(self._note, program.name)
                given = Daemon(
                    name=program.name,
                    params=dict(program.params),
                    server=self._name,
                    scheduler=self._scheduler,
                    _log=note,
                )
                invoke(program.run or "", given)
        except Error as error:
            self._note(program.name, f"failed: {error}")
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self._note(program.name, f"failed: {''.join(traceback.format_exception_only(error)).strip()}")
        finally:
            alarm.cancel()

    def _give_up(self, program: DaemonProgram) -> None:
        with contextlib.suppress(Unavailable):
            limit = format_duration(program.timeout, exact=True)
            self._note(program.name, f"it ran longer than its timeout of {limit}")
        self._worker.abort()

    def _note(self, program: str | None, message: str, **state: str | None) -> None:
        with self._database.locked_transaction() as transaction:
            log.add(transaction, self._name, program, message)
            if state:
                log.write(transaction, self._name, **state)
