"""The old supervisor's handle on the standby."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from dataclasses import asdict, astuple
from time import monotonic
from typing import Any

from poolmgr.core.values import Operation, Refused
from poolmgr.runtime import code_copy, linux
from poolmgr.runtime.logs import written_since
from poolmgr.runtime.process import describe
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import JsonLineStream, Poller

_START_WAIT = 60.0


class StandbyProcess:
    """Starts the installed version of poolmgr as a standby. Raises OSError if no process can be started."""

    def __init__(self, poller: Poller, handles: DomainHandles) -> None:
        self._report: dict[str, Any] | None = None
        command = code_copy.command(None, "poolmgr.supervisor.upgrade.standby", json.dumps(asdict(handles)))
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(ours)
            self._errors = linux.memory_file("poolmgr-standby-errors")
            undo.callback(os.close, self._errors)
            self._child = subprocess.Popen(
                command,
                pass_fds=astuple(handles.fds),
                start_new_session=True,
                stdin=theirs.fileno(),
                stdout=2,
                stderr=self._errors,
            )
            undo.pop_all()
        self.process = linux.Process.of(self._child.pid)
        self._stream = JsonLineStream(poller, ours, self._on_report, lambda: None)

    def installed_code(self) -> Operation:
        """Wait for the standby's report, and return its `Code`. Raise Refused if it cannot start."""
        deadline = monotonic() + _START_WAIT
        while self._report is None:
            self.require_alive()
            if monotonic() > deadline:
                raise Refused(f"it was not ready within {_START_WAIT:g} s")
            yield
        return code_copy.Code(
            self._report["version"], self._report["digest"], tuple(self._report["migrations"])
        )

    def require_alive(self) -> None:
        if not self._stream.open:  # only its exit closes the other end
            raise Refused(f"it {describe(self._child.wait())}", written_since(self._errors, 0))

    def close(self) -> None:
        """End the standby, which is not to take over."""
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        self._stream.close()
        os.close(self._errors)

    def _on_report(self, report: dict[str, Any]) -> None:
        self._report = report
