"""PRELOAD: importing the program once, so that what the import makes is safe from each of its servers.

The template owns what the import made, and cleans it up when it exits. A server cleans up only what it
has made itself.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import select
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import astuple
from typing import Any, NoReturn

from poolmgr.config.settings import ProcessSpec
from poolmgr.runtime.process import set_title
from poolmgr.runtime.spawn_request import InheritedFds, SpawnRequest
from poolmgr.server import exiting, loader
from poolmgr.server.spawn.output import Output, Pipes, output_pipe

# The exit handlers that these packages register act only on their own process, so servers keep them.
_PER_PROCESS = ("logging", "multiprocessing", "poolmgr", "weakref")
_SYSTEM_ENTROPY = 2**96  # NumPy seeds a generator with 128 random bits unless the program gives a seed


class Preloaded:
    """Imports the program. Raises whatever the import raises."""

    def __init__(self, launch: ProcessSpec) -> None:
        with _recording_exit_handlers() as self._exit_handlers, exiting.ending_forks():
            self.services = loader.load(launch)
        gc.unfreeze()
        gc.collect()
        # The second part adds the objects that the collector does not track.
        self._objects = gc.get_objects() + gc.get_referents(*map(_globals, list(sys.modules.values())))
        self._files = exiting.open_files(self._objects)
        self._generators = _unseeded_generators(self._objects)

    def flush(self) -> None:
        """Call this before each fork, or every server would write the buffered output again."""
        if logging := sys.modules.get("logging"):
            exiting.flush(reference() for reference in logging._handlerList)
        exiting.flush(self._files)

    def mark_cancelled(self) -> None:
        """In a new server, give up the cleaning of what the import made, and stop sharing random state."""
        # This reference is never released, so no destructor of these objects runs in the server.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._objects))
        vars(weakref.finalize)["_registry"].clear()
        for handler in self._exit_handlers:
            atexit.unregister(handler)
        atexit.register(exiting.flush, self._files)
        if util := sys.modules.get("multiprocessing.util"):  # as multiprocessing does in its own children
            sys.modules["multiprocessing.process"]._children.clear()
            util._finalizer_registry.clear()
            util._run_after_forkers()
        if random := sys.modules.get("numpy.random"):
            for generator in self._generators:
                generator.__init__()
            random.seed()

    def release(self) -> None:
        """In the template, let the objects be destroyed when it exits."""
        self._objects.clear()
        gc.unfreeze()


def _globals(module: object) -> object:
    return object.__getattribute__(module, "__dict__") if type(module) is type(sys) else None


def _unseeded_generators(objects: list[Any]) -> list[Any]:
    if (random := sys.modules.get("numpy.random")) is None:
        return []
    generators = (it for it in objects if issubclass(type(it), random.BitGenerator))
    seeds = ((it, getattr(it._seed_seq, "entropy", None)) for it in generators)
    return [it for it, seed in seeds if isinstance(seed, int) and seed >= _SYSTEM_ENTROPY]


@contextlib.contextmanager
def _recording_exit_handlers() -> Iterator[list[Callable[..., Any]]]:
    """Collect the exit handlers that servers must not run. The atexit module cannot list its handlers."""
    handlers, register = [], atexit.register

    def record(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        if str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0] not in _PER_PROCESS:
            handlers.append(function)
        return register(function, *args, **keywords)

    vars(atexit)["register"] = record
    try:
        yield handlers
    finally:
        vars(atexit)["register"] = register


def start_import_keeper(order: SpawnRequest, ties: InheritedFds) -> int:
    """Fork the process that logs this template's output, and at last kills the helpers of its import.

    Servers may use both after the template has died. So the process stays until the template and its
    keepers, which hold the returned descriptor, have all closed it.
    """
    output, template_output = output_pipe(order.launch.user)
    unused, in_use = os.pipe()
    if os.fork() == 0:
        for fd in (template_output, in_use, *astuple(ties)):
            os.close(fd)
        _keep_import(order, output, unused)
    for fd in (1, 2):
        os.dup2(template_output, fd)
    for fd in (output, template_output, unused):
        os.close(fd)
    return in_use


def _keep_import(order: SpawnRequest, output: int, unused: int) -> NoReturn:
    try:
        set_title(f"output of the import of {order.name}")
        log = Output(order, os.getppid())
        pipes, poller = Pipes({output: log.add}), select.poll()
        for fd in (output, unused):
            poller.register(fd, select.POLLIN)
        while unused not in dict(poller.poll()):
            if not pipes.copy(output):
                poller.unregister(output)
        pipes.drain()
        log.close()
    finally:
        os.killpg(0, signal.SIGKILL)  # the template's group: the import's helpers, and this process
        os._exit(1)
