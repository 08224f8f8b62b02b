"""The run statuses, and the moves between them.

Blocked is never stored. It is how a queued request is shown while a limit holds it back, so that a limit
which comes and goes rewrites no rows.
"""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "Queued"
    BLOCKED = "Blocked"
    PENDING = "Pending"
    HOLD = "Hold"
    RESTART = "Restart"
    INITIATED = "Initiated"
    PROCESSING = "Processing"
    CANCEL = "Cancel"
    SUCCESS = "Success"
    SUCCESS_WITH_WARNING = "Success With Warning"
    ERROR = "Error"
    NOT_SUCCESSFUL = "Not Successful"
    CANCELLED = "Cancelled"
    DELETE = "Delete"


IN_LINE = frozenset({Status.QUEUED, Status.RESTART})
ACTIVE = frozenset({Status.INITIATED, Status.PROCESSING, Status.CANCEL})
SUCCEEDED = frozenset({Status.SUCCESS, Status.SUCCESS_WITH_WARNING})
FAILED = frozenset({Status.ERROR, Status.NOT_SUCCESSFUL})
FINISHED = SUCCEEDED | FAILED | {Status.CANCELLED, Status.DELETE}

_UNSTARTED = {Status.HOLD, Status.CANCELLED}
_STARTS = {Status.INITIATED, Status.PROCESSING}  # a job needs no runner, so it is never Initiated
_AGAIN = {Status.QUEUED, Status.PENDING, Status.DELETE}

MOVES: dict[Status, set[Status]] = {
    Status.QUEUED: _UNSTARTED | _STARTS,
    Status.RESTART: _UNSTARTED | _STARTS,
    Status.PENDING: _UNSTARTED | {Status.QUEUED, Status.DELETE},
    Status.HOLD: {Status.QUEUED, Status.PENDING, Status.CANCELLED, Status.DELETE},
    Status.INITIATED: {Status.PROCESSING, Status.CANCELLED, *IN_LINE},
    Status.PROCESSING: {Status.CANCEL, Status.RESTART, Status.CANCELLED, *SUCCEEDED, *FAILED},
    Status.CANCEL: {Status.CANCELLED, Status.ERROR, Status.RESTART},
    Status.SUCCESS: {Status.DELETE},
    Status.SUCCESS_WITH_WARNING: {Status.DELETE},
    Status.ERROR: _AGAIN,
    Status.NOT_SUCCESSFUL: _AGAIN,
    Status.CANCELLED: {Status.DELETE},
    Status.DELETE: set(),
}

# What an operator may do to a request, by its status.
ACTIONS: dict[str, frozenset[Status]] = {
    "hold": IN_LINE | {Status.PENDING},
    "release": frozenset({Status.HOLD}),
    "cancel": IN_LINE | ACTIVE | {Status.PENDING, Status.HOLD},
    "restart": FAILED,
    "delete": FINISHED,
}
