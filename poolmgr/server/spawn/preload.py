"""PRELOAD: imports the program once, and protects what the import made from each of its servers.

The template owns what the import made, and cleans it up when it exits. A server cleans up only what it
has made itself. Python has no public API for this, so this module uses some of its internals.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import astuple
from typing import Any, NoReturn

from poolmgr.config.settings import ProcessSpec
from poolmgr.runtime import linux
from poolmgr.runtime.process import set_title
from poolmgr.runtime.spawn_request import InheritedFds, SpawnRequest
from poolmgr.server import exiting, loader
from poolmgr.server.spawn.output import OutputLog, Pipes, output_pipe, send_output_to

# The exit handlers that these packages register act only on their own process, so servers keep them.
_PER_PROCESS = ("logging", "multiprocessing", "poolmgr", "weakref")
_SYSTEM_ENTROPY = 2**96  # NumPy seeds a generator with 128 random bits unless the program gives a seed


class PreloadedProgram:
    """A program that the template has imported. The constructor raises whatever the import raises."""

    def __init__(self, spec: ProcessSpec) -> None:
        with _recording_exit_handlers() as self._exit_handlers, exiting.ending_forks():
            self.services = loader.load(spec)
        gc.unfreeze()
        gc.collect()
        # The second part adds the objects that the collector does not track.
        self._objects = gc.get_objects() + gc.get_referents(*map(_globals, list(sys.modules.values())))
        self._files = exiting.open_files(self._objects)
        generators = _instances(self._objects, "numpy.random", "BitGenerator")
        self._generators = list(filter(_is_unseeded, generators))
        self._executors = _instances(self._objects, "concurrent.futures.process", "ProcessPoolExecutor")
        self._pools = _instances(self._objects, "multiprocessing.pool", "Pool")

    def flush(self) -> None:
        """Flush the import's files before a fork, or every server would write the buffered output again."""
        if logging := sys.modules.get("logging"):
            exiting.flush(reference() for reference in logging._handlerList)
        exiting.flush(self._files)

    def detach_from_template(self) -> None:
        """In a new server, leave the import's cleanup to the template, and stop sharing random state."""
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
        if forkserver := sys.modules.get("multiprocessing.forkserver"):  # only its parent can use it
            forkserver._forkserver._forkserver_pid = None
        if random := sys.modules.get("numpy.random"):
            for generator in self._generators:
                generator.__init__()
            random.seed()

    def renew_process_pools(self) -> None:
        """In a new server, construct the import's open process pools again, with the same arguments.

        Otherwise all servers would share their pipes, and one server could read another's result.
        """
        for pool in self._executors:
            if not pool._shutdown_thread:
                from concurrent.futures import ProcessPoolExecutor

                arguments = pool._max_workers, pool._mp_context, pool._initializer, pool._initargs
                ProcessPoolExecutor.__init__(pool, *arguments, max_tasks_per_child=pool._max_tasks_per_child)
        for pool in self._pools:
            if pool._state == "RUN":
                from multiprocessing.pool import Pool

                arguments = pool._processes, pool._initializer, pool._initargs, pool._maxtasksperchild
                Pool.__init__(pool, *arguments, pool._ctx)

    def release(self) -> None:
        """In the template, let the objects be destroyed when it exits."""
        self._objects.clear()
        gc.unfreeze()


def _globals(module: object) -> object:
    return object.__getattribute__(module, "__dict__") if type(module) is type(sys) else None


def _instances(objects: list[Any], module: str, name: str) -> list[Any]:
    """Find the instances of a class. If the program has not imported its module, there are none."""
    if (kind := getattr(sys.modules.get(module), name, None)) is None:
        return []
    return list({id(found): found for found in objects if issubclass(type(found), kind)}.values())


def _is_unseeded(generator: Any) -> bool:
    seed = getattr(generator._seed_seq, "entropy", None)
    return isinstance(seed, int) and seed >= _SYSTEM_ENTROPY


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


def start_import_keeper(spawn: SpawnRequest, fds: InheritedFds) -> int:
    """Fork the process that logs the template's output, and finally kills the processes of its import.

    Servers may need both after the template has died. So the process stays until the template and all its
    keepers have closed the returned descriptor.
    """
    output, template_output = output_pipe(spawn.launch.user)
    users_gone, in_use = os.pipe()
    if os.fork() == 0:
        for fd in (template_output, in_use, *astuple(fds)):
            os.close(fd)
        _run_import_keeper(spawn, output, users_gone)
    send_output_to(template_output)
    os.close(output)
    os.close(users_gone)
    return in_use


def _run_import_keeper(spawn: SpawnRequest, output: int, users_gone: int) -> NoReturn:
    try:
        set_title(f"output of the import of {spawn.name}")
        log = OutputLog(spawn, os.getppid())
        pipes, poller = Pipes({output: log.add}), linux.read_poller(output, users_gone)
        while users_gone not in dict(poller.poll()):
            if not pipes.copy(output):
                poller.unregister(output)
        pipes.drain()
        log.close()
    finally:
        os.killpg(0, signal.SIGKILL)  # the template's group has the import's processes, and this one
        os._exit(1)
