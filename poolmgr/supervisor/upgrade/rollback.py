"""The old watchdog's part of an upgrade: it waits for the commit, and rolls back if that does not come."""

import signal
import time

from poolmgr.runtime import linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.logs import written_since
from poolmgr.supervisor.upgrade.progress import Progress, Step

_COMMIT_WAIT = 8.0  # Callers wait meanwhile, and must have an old supervisor again before they give up.
_POLL_INTERVAL = 0.005


def await_commit_or_roll_back(board: Board, watchdog: linux.Process, log_start: int) -> None:
    """Return when the board names another watchdog, or holds the state that the old supervisor left."""
    progress, deadline = Progress.read(board), time.monotonic() + _COMMIT_WAIT
    standby, is_late = linux.Process(*progress.standby), False

    def is_committed() -> bool:
        return linux.Process(*board.watchdog.read()) != watchdog

    def supervisor() -> linux.Process:
        return linux.Process(*board.supervisor.read())

    while not (standby.wait(_POLL_INTERVAL) and supervisor().wait(_POLL_INTERVAL)) and not is_committed():
        if is_late := time.monotonic() > deadline:
            standby.send_signals(signal.SIGKILL)
            supervisor().send_signals(signal.SIGKILL)
    if is_committed():
        return
    board.restore_backup()
    if is_late:
        progress.error = f"its supervisor was not ready within {_COMMIT_WAIT:g} s"
    elif last_exit := board.last_exit.read():
        progress.error, progress.detail = f"its supervisor {last_exit['cause']}", last_exit["detail"]
    else:
        progress.error, progress.detail = "its watchdog ended", written_since(2, log_start)
    board.last_exit.write(None)
    progress.step = Step.ROLLED_BACK
    if not progress.write(board):
        board.upgrade.write({"id": progress.id, "step": progress.step, "error": progress.error})
