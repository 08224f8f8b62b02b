"""The server `poolmgr.batch.distributor`, which posts reports and sends notices."""

import threading

import poolmgr
from poolmgr.batch.delivery import notices, reports
from poolmgr.batch.delivery.dispatcher import OutboxDispatcher
from poolmgr.batch.server_base import ServerConfig, ServiceThread, as_startup_error

_config: ServerConfig
_dispatcher: OutboxDispatcher
_thread: ServiceThread


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _config, _dispatcher, _thread
    _config = ServerConfig(args)
    with as_startup_error():
        _dispatcher = OutboxDispatcher(_config, reports.HANDLERS | notices.HANDLERS)
    _thread = ServiceThread(_dispatcher.run)


@poolmgr.background
def watch(stopping: threading.Event) -> None:
    _thread.watch(stopping)


@poolmgr.on_reload
def reload() -> None:
    _config.reload()


@poolmgr.on_stop
def stop() -> None:
    _dispatcher.stop()
    _thread.join()
