"""Measures processes and memory for the core, which decides what to do about them."""

import contextlib

import psutil

from poolmgr.core.shell import ServerView
from poolmgr.runtime import linux
from poolmgr.runtime.status_page import read_progress
from poolmgr.supervisor.processes.table import Processes


class ProcessInspector:
    """The core's `Inspector`."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes

    def memory(self, server: ServerView) -> int | None:
        with contextlib.suppress(psutil.Error):
            if pid := self._processes.pid_of(server):
                return psutil.Process(pid).memory_info().rss
        return None

    def progress(self, server: ServerView) -> tuple[int, int] | None:
        process = self._processes.of[server]
        return (
            read_progress(process.keeper, process.status_page)
            if process.pid and process.status_page
            else None
        )

    def is_suspended(self, server: ServerView) -> bool | None:
        with contextlib.suppress(psutil.Error):
            if pid := self._processes.pid_of(server):
                return psutil.Process(pid).status() == psutil.STATUS_STOPPED
        return None


def memory_shortage(reserve: int) -> str | None:
    for place, free in (
        ("the host", psutil.virtual_memory().available),
        ("its cgroup", linux.cgroup_headroom()),
    ):
        if free < reserve:
            left = f"{max(0, free) / 2**20:.0f}M of memory left"
            return f"{place} has {left}, below MINFREEMEM={reserve / 2**20:.0f}M"
    return None
