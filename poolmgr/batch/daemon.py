"""The server `poolmgr.batch.daemon`, which runs the programs of its agent's daemon group."""

import threading

import poolmgr
from poolmgr.batch.daemons.cycles import Cycles
from poolmgr.batch.starting import Briefing, plainly

_briefing: Briefing
_cycles: Cycles


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _briefing, _cycles
    _briefing = Briefing(args)
    with plainly():
        _cycles = Cycles(_briefing)


@poolmgr.background
def cycle(stopping: threading.Event) -> None:
    _cycles.run(stopping)


@poolmgr.on_reload
def reload() -> None:
    _briefing.reload()
