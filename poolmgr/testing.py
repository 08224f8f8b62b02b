"""A throwaway domain for an application's own tests. `Domain` and the `poolmgr_domain` fixture are public."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from poolmgr.batch.definitions.loading.from_ubb import load
from poolmgr.client import admin
from poolmgr.client.blocking import Client
from poolmgr.config.settings import Inputs
from poolmgr.errors import Error, Refused
from poolmgr.runtime.logs import events_path, output_dir
from poolmgr.supervisor.bootstrap import BootHandle

__all__ = ["Domain"]

_STOP_WAIT = 10.0


class Domain:
    """A running domain, booted from a .ubb file. A failed boot raises `poolmgr.Error` with the cause.

    It has its own sockets and logs and ignores LISTEN, so it can run beside any other domain of that file.
    For a .ubx template, `cfg` and `values` are `--cfg` and `--set`.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        cfg: str | os.PathLike[str] | None = None,
        values: Mapping[str, object] | None = None,
    ) -> None:
        given = tuple((name, str(value)) for name, value in (values or {}).items())
        report = load(os.fspath(file), inputs=Inputs(os.fspath(cfg) if cfg else None, given))
        if report.settings is None:
            errors = [found.render() for found in report.diagnostics if found.severity == "error"]
            raise Error("\n".join(errors))
        with contextlib.ExitStack() as undo:
            # The folder is in /tmp, since a long $TMPDIR would not fit in a socket's path.
            folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="poolmgr-test-", dir="/tmp")))
            folder.chmod(0o711)
            settings = replace(report.settings, state_dir=str(folder / "state"), listen=(), curve=None)
            boot = self._boot = BootHandle(settings, root=folder / "run")
            undo.callback(boot.close)
            undo.callback(boot.ended, None)
            undo.callback(boot.stop, _STOP_WAIT)
            while not boot.booted:
                if boot.ended(0.01):
                    failure = boot.failure() or Refused("the domain was shut down while it booted")
                    raise Error(f"{failure}\n{failure.detail}".rstrip())
            self.address = boot.directory.address
            self.client = undo.enter_context(Client(self.address))
            self._undo = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def status(self) -> dict[str, Any]:
        """Return what `poolmgr status --json` prints."""
        return dict(admin.request(self._boot.directory, "status"))

    def events(self) -> list[dict[str, Any]]:
        """Return the event log, as `poolmgr logs --json` prints it."""
        *lines, _ = Path(events_path(self._boot.directory.state_dir)).read_bytes().split(b"\n")
        return [json.loads(text) for text in lines]

    def output(self) -> str:
        """Return what the servers have printed."""
        logs = sorted(Path(output_dir(self._boot.directory.state_dir)).glob("*.log"))
        return "".join(log.read_text(errors="replace") for log in logs)

    def close(self) -> None:
        """Shut the domain down, waiting at most ten seconds for unfinished work."""
        self._undo.close()
