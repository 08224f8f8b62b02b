"""The supervisors' part of an upgrade. The old one prepares and hands over, and the new one finishes."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from poolmgr.core.domain import Domain
from poolmgr.core.shell import Shell
from poolmgr.core.values import Operation, Refused
from poolmgr.runtime.board import Board
from poolmgr.supervisor.admin.control_socket import Done
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import Poller
from poolmgr.supervisor.processes.table import ProcessTable
from poolmgr.supervisor.upgrade.progress import Progress, Step
from poolmgr.supervisor.upgrade.standby_process import StandbyProcess

_AGAIN = "run `poolmgr upgrade` again"


class Upgrader:
    def __init__(
        self,
        domain: Domain,
        shell: Shell,
        poller: Poller,
        handles: DomainHandles,
        board: Board,
        processes: ProcessTable,
        guarded: Callable[[Operation], Operation],
    ) -> None:
        """`guarded` turns an operation's internal errors into a Refused."""
        self._domain = domain
        self._shell = shell
        self._poller = poller
        self._handles = handles
        self._board = board
        self._processes = processes
        self._guarded = guarded
        self._progress = Progress.read(board)
        self._standby: StandbyProcess | None = None
        self._followers: list[tuple[int, Done]] = []  # each with the number of lines that it has
        self.is_handing_over = False  # the supervisor must now hand over its requests and exit

    def carry_on(self) -> None:
        """Continue any upgrade that was under way. Call this after the commit, if there is one."""
        progress = self._progress
        if progress.step is Step.HANDING_OVER:
            progress.step, progress.last_old_revision = Step.REPLACING, self._domain.last_revision
            versions = f"poolmgr {progress.new_version}, in place of {progress.old_version}"
            self._say(f"the supervisor and the watchdog now run {versions}")
            self._board.drop_backup()
        if progress.step is not Step.FINISHED:
            self._domain.begin(self._guarded(self._run()), self._finish)

    def follow(self, id: str, seen: int, wait: float | None, done: Done) -> None:
        """Begin the upgrade with this id, or join the one under way. Answer once a line is not `seen`."""
        last = self._progress
        if last.id != id and last.step is Step.FINISHED:
            if seen:
                raise Refused("another `poolmgr upgrade` has begun, and has the outcome")
            self._progress = Progress(
                id,
                Step.PREPARING,
                wait,
                self._handles.code.version,
                stopped_pools=last.stopped_pools,
                last_old_revision=last.last_old_revision,
            )
            self._progress.write(self._board)
            self.carry_on()
        self._followers.append((seen, done))
        self._answer()

    def _run(self) -> Operation:
        progress = self._progress
        try:
            if progress.step is Step.ROLLED_BACK:
                raise Refused(progress.error, progress.detail)
            if progress.step is Step.PREPARING:
                yield from self._hand_over()
        except Refused as cause:
            with contextlib.suppress(Refused):  # `status` shows that they are stopped
                yield from self._start_batch_servers()
            new = f"poolmgr {progress.new_version}" if progress.new_version else "the installed poolmgr"
            outcome = f"{self._handles.code.version} serves on"
            raise Refused(f"{new} cannot take over, and {outcome}: {cause}", cause.detail) from None
        yield from self._replace_servers()

    def _hand_over(self) -> Operation:
        """Make this supervisor exit. This returns only if the domain runs the installed code already."""
        progress, running = self._progress, self._handles.code
        try:
            standby = self._standby = StandbyProcess(self._poller, self._handles)
        except OSError as error:
            raise Refused(f"{sys.executable} cannot be run: {error.strerror}") from None
        installed = yield from standby.installed_code()
        if installed.digest == running.digest:
            self._close_standby()
            return
        progress.new_version, progress.new_digest = installed.version, installed.digest
        if set(running.migrations) - set(installed.migrations):
            raise Refused("it knows fewer migrations of the databases; shut down, restore a backup, and boot")
        self._say(
            f"upgrading {self._domain.settings.name} from poolmgr {running.version} to {installed.version}"
        )
        if installed.migrations != running.migrations:
            yield from self._stop_batch_servers()
        # The exit would interrupt another command, and lose a server that is being forked.
        while self._domain.operation_count > 1 or any(it.template for it in self._processes.of.values()):
            yield
        standby.require_alive()
        progress.step, progress.standby = Step.HANDING_OVER, standby.process
        if not (self._board.drop_backup() and progress.write(self._board)):
            raise Refused("the board has no room; raise `ulimit -f` or LimitFSIZE")
        self.is_handing_over = True
        while True:
            yield

    def _stop_batch_servers(self) -> Operation:
        progress = self._progress
        progress.stopped_pools = sorted({*progress.stopped_pools, *self._domain.batch_pools()})
        if progress.stopped_pools:
            self._say("the batch database must be migrated, so the batch servers finish their runs and stop")
            yield from self._domain.stop_for_upgrade(progress.stopped_pools, progress.wait, self._say)

    def _start_batch_servers(self) -> Operation:
        yield from self._domain.start_after_upgrade(self._progress.stopped_pools, self._say)
        self._progress.stopped_pools = []
        self._progress.write(self._board)

    def _replace_servers(self) -> Operation:
        progress = self._progress
        state = f"the supervisor runs poolmgr {self._handles.code.version}, but"
        try:
            yield from self._start_batch_servers()
        except Refused as cause:
            remedy = f"they stay stopped until you {_AGAIN}"
            raise Refused(
                f"{state} the batch servers cannot start, and {remedy}: {cause}", cause.detail
            ) from None
        try:
            yield from self._domain.replace_old_servers(progress.last_old_revision, progress.wait, self._say)
        except Refused as cause:
            remedy = f"the remaining old servers serve on; correct that, and {_AGAIN}"
            raise Refused(f"{state} {cause}; {remedy}", cause.detail) from None
        progress.last_old_revision = 0

    def _finish(self, refusal: Refused | None) -> None:
        progress = self._progress
        self._close_standby()
        progress.step, self.is_handing_over = Step.FINISHED, False
        if refusal is not None:
            progress.error, progress.detail = str(refusal), refusal.detail
            self._shell.log("error", "upgrade_failed", progress.error, detail=progress.detail)
        elif progress.lines:
            self._say(f"{self._domain.settings.name} runs poolmgr {self._handles.code.version}")
        progress.write(self._board)
        self._answer()

    def _close_standby(self) -> None:
        if self._standby is not None:
            self._standby.close()
            self._standby = None

    def _say(self, text: str) -> None:
        self._shell.log("info", "upgrade", text)
        self._progress.lines.append(text)
        self._progress.write(self._board)
        self._answer()

    def _answer(self) -> None:
        progress, followers, self._followers = self._progress, self._followers, []
        finished = progress.step is Step.FINISHED
        for seen, done in followers:
            if not finished and len(progress.lines) <= seen:
                self._followers.append((seen, done))
                continue
            answer: dict[str, Any] = {"id": progress.id, "lines": progress.lines[seen:], "finished": finished}
            error = {"error": progress.error, "detail": progress.detail}
            done(answer | error | {"version": self._handles.code.version, "python": sys.executable})
