"""What each admin command does. A slow one becomes an operation, so that others go on meanwhile."""

from __future__ import annotations

import contextlib
import inspect
import os
import traceback
from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict, fields
from time import monotonic
from typing import TYPE_CHECKING, Any

from poolmgr.config.codec import from_json
from poolmgr.config.settings import Settings
from poolmgr.core import status
from poolmgr.core.dispatch.routing import ServiceOverride
from poolmgr.core.domain import Operation, Refused, Stage
from poolmgr.core.operations import advertise, boot, reload, restart, tuning
from poolmgr.core.operations import shutdown as stopping
from poolmgr.core.operations.selection import Selection
from poolmgr.supervisor.admin.control_socket import Done
from poolmgr.supervisor.admin.recorder import Recorder

if TYPE_CHECKING:
    from poolmgr.supervisor.main import Supervisor

_FAILED_BOOT_WAIT = 5.0
_SHOWN = ("name", "machine", "max_servers", "balance", "blocktime", "perm")


def _accepts(command: Callable[..., Any], arguments: dict[str, Any]) -> bool:
    try:
        inspect.signature(command).bind(**arguments)
    except TypeError:
        return False
    return True


class Commands:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._domain = supervisor.domain
        self._awaiting_boot: list[Done] = []
        self._awaiting_end: list[Done] = []
        self._closing = False
        self._unfinished = 0
        self._at_any_time: dict[str, Callable[..., Any]] = {
            "status": self._status,
            "why": self._why,
            "record": Recorder(self._domain).since,
            "members": self._members,
            "board": self._board,
            "amend": self._amend,
            "settings": self._settings,
            "booted": lambda: None if self._closing else self._status(),
        }
        self._while_running: dict[str, Callable[..., Any]] = {
            "boot": lambda part: boot.boot_part(self._domain, self._selection(part)),
            "stop": lambda part, wait: self._stop(self._selection(part), wait),
            "reload": lambda settings, dry_run: self._reload(self._revived(settings), dry_run),
            "restart": lambda name: restart.restart(self._domain, name),
            "set": lambda name, values: tuning.tune(self._domain, name, values),
        }

    def carry_on(self, part: Selection | None) -> None:
        """With whatever the domain was doing when this supervisor started."""
        if self._domain.stage is Stage.BOOTING:
            self._domain.begin(self._guarded("boot", boot.boot(self._domain, part)), self._booted)
        elif self._domain.stage is not Stage.RUNNING:
            self.shutdown()

    def perform(self, message: dict[str, Any], done: Done) -> None:
        domain, name = self._domain, str(message.pop("command", None))
        domain.now = monotonic()
        try:
            command = (self._at_any_time | self._while_running | {"shutdown": self.shutdown}).get(name)
            if command is None or not _accepts(command, message):
                raise self._mismatch()
            if name == "booted" and domain.stage is Stage.BOOTING and not self._closing:
                self._awaiting_boot.append(done)
                return
            if name in self._while_running and (domain.stage is not Stage.RUNNING or self._closing):
                raise Refused(
                    "the domain is shutting down" if self._closing else "the domain is still booting"
                )
            result = command(**message)
            if name == "shutdown":
                self._awaiting_end.append(done)
            elif isinstance(result, Generator):
                domain.begin(self._guarded(name, result), done)
            else:
                done(result)
        except Exception as error:
            done(self._refusal(name, error))

    def _guarded(self, name: str, operation: Operation) -> Operation:
        try:
            return (yield from operation)
        except Exception as error:
            raise self._refusal(name, error) from None

    def _refusal(self, name: str, error: Exception) -> Refused:
        """What to answer. Any error but a Refused is poolmgr's own fault, and is logged."""
        if isinstance(error, Refused):
            return error
        message = f"the command {name} failed with an internal error ({type(error).__name__})"
        detail = "".join(traceback.format_exception(error))
        self._domain.shell.log("error", "command_failed", message, detail=detail)
        return Refused(f"{message}; `poolmgr logs` has the traceback")

    def _mismatch(self) -> Refused:
        version = self._supervisor.handles.version
        return Refused(f"the domain runs poolmgr {version}, which does not understand this command")

    def _require_known(self, names: Iterable[str], known: Iterable[str]) -> None:
        if set(names) - set(known):
            raise self._mismatch()

    def _selection(self, part: dict[str, Any]) -> Selection:
        self._require_known(part, (field.name for field in fields(Selection)))
        return Selection(**part)

    def _revived(self, settings: dict[str, Any]) -> Settings:
        try:
            return from_json(Settings, settings)
        except (KeyError, TypeError, ValueError):  # a field or a value is unknown, or a field is missing
            raise self._mismatch() from None

    def shutdown(self, wait: float | None = None) -> None:
        domain = self._domain
        if not self._closing:
            self._closing = True
            domain.shell.log("info", "shutdown", "shutting down, once the accepted work is finished")
            domain.begin(stopping.shutdown(domain, self._supervisor.outbox.buffer), self._ended)
            self._supervisor.announce_shutdown()
        if wait is not None:
            deadline, earlier = monotonic() + wait, domain.shutdown_deadline
            domain.shutdown_deadline = deadline if earlier is None else min(deadline, earlier)
            domain.timers.set(object(), deadline, self._cut_off)

    def _cut_off(self, _: object, now: float) -> None:
        self._unfinished += stopping.cut_off(
            self._domain, list(self._domain.registry.pools.values()), Selection(), now
        )

    def _booted(self, result: Refused | None) -> None:
        if result is None:
            self._supervisor.board.booted.write(True)
            self._domain.shell.log("info", "booted", f"{self._domain.registry.settings.name} is ready")
        elif not self._closing:
            self.fail(result)
        for done in self._awaiting_boot:
            if result:
                done(None)
            else:
                self.perform({"command": "booted"}, done)

    def fail(self, refusal: Refused) -> None:
        """End a domain that cannot boot."""
        self._supervisor.board.failure.write({"message": str(refusal), "detail": refusal.detail})
        self._domain.shell.log("error", "boot_failed", str(refusal))
        self.shutdown(_FAILED_BOOT_WAIT)

    def _ended(self, _: None) -> None:
        board = self._supervisor.board
        for done in self._awaiting_end:
            done(
                {
                    "unfinished": self._unfinished,
                    "processes": [board.supervisor.read(), board.watchdog.read()],
                }
            )

    def _status(self) -> dict[str, Any]:
        supervisor, settings = self._supervisor, self._domain.registry.settings
        home, replies = supervisor.handles.directory, supervisor.outbox.buffer
        return status.status(self._domain, supervisor.processes.pid_of, monotonic()) | {
            "pid": os.getpid(),
            "watchdog": (supervisor.board.watchdog.read() or [None])[0],
            "version": supervisor.handles.version,
            "config": home.config,
            "address": home.address,
            "transport": "NATIVE" if settings.native else "ZMQ",
            "listen": settings.listen,
            "state_dir": settings.state_dir,
            "replies": {"held_bytes": replies.held_bytes, "dropped": replies.shed},
        }

    def _members(self) -> list[tuple[str, str | None]]:
        registry = self._domain.registry
        queues = {
            pool: [queue.name for queue in registry.queues_of(pool)] for pool in registry.pools.values()
        }
        return [(pool.entry.name, queue) for pool, names in queues.items() for queue in names or [""]]

    def _board(self) -> dict[str, Any]:
        supervisor, now = self._supervisor, monotonic()
        return advertise.board(self._domain, supervisor.processes.pid_of, now) | {
            "clients": supervisor.gateway.clients(now),
            "domain": {key: getattr(self._domain.registry.settings, key) for key in _SHOWN},
        }

    def _amend(
        self, part: dict[str, Any], service: str | None, change: dict[str, Any]
    ) -> list[tuple[str, str]]:
        self._require_known(change, ServiceOverride._fields)
        queues = advertise.queues_of(self._domain, self._selection(part))
        return advertise.amend(self._domain, queues, service, change, self._supervisor.contacts.routines)

    def _settings(self) -> dict[str, Any]:
        registry = self._domain.registry
        overrides = {key: pool.overrides for key, pool in registry.pools.items()}
        return {"settings": asdict(registry.settings), "overrides": overrides}

    def _why(self, name: str | None) -> list[dict[str, Any]]:
        return status.why(self._domain, name, monotonic())

    def _stop(self, selection: Selection, wait: float | None) -> Operation:
        domain, unfinished = self._domain, 0
        pools = selection.pools(domain.registry)

        def cut_off(_: object, now: float) -> None:
            nonlocal unfinished
            unfinished = stopping.cut_off(domain, pools, selection, now)

        with contextlib.ExitStack() as undo:
            if wait is not None:
                domain.timers.set(undo, domain.now + wait, cut_off)
                undo.callback(domain.timers.clear, undo)
            changes = yield from stopping.stop_part(domain, selection)
        return {"changes": changes, "unfinished": unfinished}

    def _reload(self, new: Settings, dry_run: bool) -> Operation:
        if dry_run:
            return reload.preview(self._domain, new)
        changes = yield from reload.reload(self._domain, new, self._supervisor.apply)
        yield from self._supervisor.hooks.hear()
        return changes
