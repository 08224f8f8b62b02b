"""The server `poolmgr.batch.agent`, which starts requests and watches those that are running."""

import threading

import poolmgr
from poolmgr.batch.scheduling.loop import AgentLoop
from poolmgr.batch.server_base import ServerConfig, ServiceThread, as_startup_error

_config: ServerConfig
_loop: AgentLoop
_thread: ServiceThread


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _config, _loop, _thread
    _config = ServerConfig(args)
    with as_startup_error():
        _loop = AgentLoop(_config)
    _thread = ServiceThread(_loop.run)


@poolmgr.background
def watch(stopping: threading.Event) -> None:
    _thread.watch(stopping)
    _loop.close()


@poolmgr.on_reload
def reload() -> None:
    _config.reload()
    _loop.wake()


@poolmgr.on_stop
def stop() -> None:
    _loop.stop()
    _thread.join()
