"""The settings of a process that a run can change, and that the runner can change back."""

import functools
import gc
import locale
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import psutil

from poolmgr.batch.execution.isolation import streams

_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD})
_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_process = functools.cache(psutil.Process)


class Scope(IntEnum):
    """Where a change holds, if an import has made it. A change that a run makes ends with the run."""

    MODULE = 1  # in the runs of the module that was imported
    FUNCTIONS = 2  # in all Python runs
    RUNNER = 3  # between runs too


@dataclass(frozen=True, eq=False)
class Setting:
    name: str
    scope: Scope
    read: Callable[[], Mapping[Any, Any]]
    write: Callable[[Any, Any], object]  # takes a key, and its value or None


State = dict[Setting, Mapping[Any, Any]]


def _single(name: str, read: Callable[[], Any], write: Callable[[Any], object]) -> Setting:
    return Setting(name, Scope.FUNCTIONS, lambda: {name: read()}, lambda _, value: write(value))


def _set_variable(name: bytes, value: bytes | None) -> None:
    if value is None:
        del os.environb[name]
    else:
        os.environb[name] = value
    if name == b"TZ":
        time.tzset()


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _set_signal_mask(blocked: set[int]) -> None:
    """A signal that waits behind the old mask is dropped, since it could kill the runner."""
    while signal.sigtimedwait(signal.sigpending() - blocked, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


ENVIRONMENT = Setting("environment", Scope.RUNNER, lambda: os.environb.copy(), _set_variable)
HANDLERS = Setting(
    "signal handlers", Scope.RUNNER, lambda: {it: signal.getsignal(it) for it in _SIGNALS}, signal.signal
)
# While SIGCHLD is ignored, every child seems to exit with 0. One module must not do that to another.
CHILD_HANDLER = Setting(
    "SIGCHLD handler", Scope.MODULE, lambda: {signal.SIGCHLD: signal.getsignal(signal.SIGCHLD)}, signal.signal
)
STREAMS = Setting("standard streams", Scope.MODULE, streams.current, streams.replace)
_SETTINGS = (
    Setting(
        "resource limits",
        Scope.FUNCTIONS,
        lambda: {limit: resource.getrlimit(limit) for limit in _LIMITS},
        resource.setrlimit,
    ),
    _single("recursion limit", sys.getrecursionlimit, sys.setrecursionlimit),
    _single("trace function", sys.gettrace, sys.settrace),
    _single("profile function", sys.getprofile, sys.setprofile),
    _single("signal mask", lambda: signal.pthread_sigmask(signal.SIG_BLOCK, ()), _set_signal_mask),
    *(HANDLERS, CHILD_HANDLER, ENVIRONMENT, STREAMS),
    Setting("stream encodings", Scope.MODULE, streams.options, streams.reconfigure),
    _single("umask", _umask, os.umask),
    _single(
        "nice value",
        functools.partial(os.getpriority, os.PRIO_PROCESS, 0),
        functools.partial(os.setpriority, os.PRIO_PROCESS, 0),
    ),
    _single("I/O priority", lambda: _process().ionice(), lambda value: _process().ionice(*value)),
    _single("CPU affinity", lambda: os.sched_getaffinity(0), lambda cpus: os.sched_setaffinity(0, cpus)),
    _single("garbage collection", gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
    _single("socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout),
    _single(
        "locale", lambda: locale.setlocale(locale.LC_ALL), functools.partial(locale.setlocale, locale.LC_ALL)
    ),
)


def read() -> State:
    return {setting: setting.read() for setting in _SETTINGS}


def differences(old: State, new: State) -> State:
    """The new values of what has changed. A key that has gone has the value None."""
    found: State = {}
    for setting, values in new.items():
        if values is not (was := old[setting]) and values != was:
            keys = was.keys() | values.keys()
            found[setting] = {key: values.get(key) for key in keys if values.get(key) != was.get(key)}
    return found


def updated(state: State, changes: State) -> State:
    return state | {setting: {**state.get(setting, {}), **values} for setting, values in changes.items()}


def change(current: State, wanted: State) -> list[str]:
    """Returns the names of the settings that could not be changed."""
    failed = []
    for setting, values in differences(current, wanted).items():
        for key, value in values.items():
            try:
                setting.write(key, value)
            except (OSError, ValueError, TypeError, psutil.Error):
                failed.append(setting.name)
    return failed
