"""The server `poolmgr.batch.agent`, which decides what starts, and sees to what has."""

import threading

import poolmgr
from poolmgr.batch.duties.loop import Loop
from poolmgr.batch.starting import Briefing, Lasting, plainly

_briefing: Briefing
_loop: Loop
_thread: Lasting


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _briefing, _loop, _thread
    _briefing = Briefing(args)
    with plainly():
        _loop = Loop(_briefing)
    _thread = Lasting(_loop.run)


@poolmgr.background
def watch(stopping: threading.Event) -> None:
    _thread.watch(stopping)
    _loop.close()


@poolmgr.on_reload
def reload() -> None:
    _briefing.reload()
    _loop.wake()


@poolmgr.on_stop
def stop() -> None:
    _loop.stop()
    _thread.join()
