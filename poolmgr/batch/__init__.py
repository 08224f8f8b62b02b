"""The batch scheduler. Its public API is the names below and its four servers."""

import importlib

TYPE_CHECKING = False  # The names load on first use, so that importing this package stays cheap.
if TYPE_CHECKING:
    from poolmgr.batch.api.request import Request
    from poolmgr.batch.api.run import Daemon, Run
    from poolmgr.batch.api.scheduler import Scheduler
    from poolmgr.batch.parallel.session import Session
    from poolmgr.batch.rules.status import Status

__all__ = ["Daemon", "Request", "Run", "Scheduler", "Session", "Status"]

_MODULES = {
    "Daemon": "api.run",
    "Request": "api.request",
    "Run": "api.run",
    "Scheduler": "api.scheduler",
    "Session": "parallel.session",
    "Status": "rules.status",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'poolmgr.batch' has no attribute {name!r}")
        return getattr(importlib.import_module(f"poolmgr.batch.{_MODULES[name]}"), name)
