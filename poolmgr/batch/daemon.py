"""The server `poolmgr.batch.daemon`, which runs the programs of its agent's daemon group."""

import threading

import poolmgr
from poolmgr.batch.daemons.cycles import DaemonLoop
from poolmgr.batch.server_base import ServerConfig, as_startup_error

_config: ServerConfig
_loop: DaemonLoop


@poolmgr.on_start
def start(args: list[str]) -> None:
    global _config, _loop
    _config = ServerConfig(args)
    with as_startup_error():
        _loop = DaemonLoop(_config)


@poolmgr.background
def cycle(stopping: threading.Event) -> None:
    _loop.run(stopping)


@poolmgr.on_reload
def reload() -> None:
    _config.reload()
