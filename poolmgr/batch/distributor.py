"""The server `poolmgr.batch.distributor`, which posts reports and sends notices."""

import threading

import poolmgr
from poolmgr.batch.courier import Courier
from poolmgr.batch.notices import sending
from poolmgr.batch.reports import posting
from poolmgr.batch.starting import Briefing, Lasting, plainly

_briefing: Briefing
_courier: Courier
_thread: Lasting


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _briefing, _courier, _thread
    _briefing = Briefing(args)
    with plainly():
        _courier = Courier(_briefing, posting.CARRIERS | sending.CARRIERS)
    _thread = Lasting(_courier.run)


@poolmgr.background
def watch(stopping: threading.Event) -> None:
    _thread.watch(stopping)


@poolmgr.on_reload
def reload() -> None:
    _briefing.reload()


@poolmgr.on_stop
def stop() -> None:
    _courier.stop()
    _thread.join()
