"""The batch scheduler. The names below are its public API, with the servers `agent` and `runner`."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from poolmgr.batch.request import Request
    from poolmgr.batch.rules.status import Status
    from poolmgr.batch.run import Run
    from poolmgr.batch.scheduler import Scheduler

__all__ = ["Request", "Run", "Scheduler", "Status"]

_MODULES = {"Request": "request", "Run": "run", "Scheduler": "scheduler", "Status": "rules.status"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'poolmgr.batch' has no attribute {name!r}")
        return getattr(importlib.import_module(f"poolmgr.batch.{_MODULES[name]}"), name)
