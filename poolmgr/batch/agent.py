"""The server `poolmgr.batch.agent`, which decides what starts, and sees to what has."""

import os
import threading
from concurrent.futures import Future

import poolmgr
from poolmgr.batch.definitions import arguments, file
from poolmgr.batch.duties.loop import Loop
from poolmgr.batch.starting import plainly


class Agent:
    """The loop has a thread of its own, since it must outlast the start of a shutdown."""

    def start(self, args: list[str]) -> None:
        with plainly():
            path, self._name = arguments.parse(args, os.getcwd())
            definitions = file.read(path)
            self._places = definitions.places
            self._loop = Loop(self._name, definitions)
        self._ending: Future[None] = Future()
        threading.Thread(target=self._run, name="poolmgr-agent", daemon=True).start()

    def watch(self, stopping: threading.Event) -> None:
        self._ending.add_done_callback(lambda _: stopping.set())
        stopping.wait()
        if self._ending.done():
            self._ending.result()
        self._loop.close()

    def reload(self) -> None:
        with plainly():
            definitions = file.read(self._places.file)
            definitions.agent(self._name)
            if definitions.places != self._places:
                raise poolmgr.Error("`database` and `output` change only at a shutdown; nothing was applied")
        self._loop.reload(definitions)

    def stop(self) -> None:
        self._loop.stop()
        self._ending.result()

    def _run(self) -> None:
        try:
            self._loop.run()
        except BaseException as error:
            self._ending.set_exception(error)
        else:
            self._ending.set_result(None)


_agent = Agent()
poolmgr.on_start(_agent.start)
poolmgr.background(_agent.watch)
poolmgr.on_reload(_agent.reload)
poolmgr.on_stop(_agent.stop)
