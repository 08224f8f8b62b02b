"""The argument of a daemon program."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poolmgr.batch.api.scheduler import Scheduler


@dataclass(frozen=True, kw_only=True)
class Daemon:
    name: str  # of the program
    params: dict[str, Any]
    server: str
    scheduler: "Scheduler"
    _log: Callable[[str], None] = field(repr=False)

    def log(self, message: object) -> None:
        """Add to the message log."""
        self._log(str(message))
