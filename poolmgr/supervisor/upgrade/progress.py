"""How far the latest upgrade has come. It is kept on the board, so that any supervisor can continue it."""

from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum

from poolmgr.config.codec import from_json
from poolmgr.runtime.board import Board


class Step(StrEnum):
    PREPARING = "preparing"
    HANDING_OVER = "handing_over"  # from the old supervisor's decision to exit, until the commit or rollback
    ROLLED_BACK = "rolled_back"
    REPLACING = "replacing"
    FINISHED = "finished"  # with or without an error


@dataclass
class Progress:
    id: str = ""  # chosen by the command, so that the next supervisor knows it when it asks again
    step: Step = Step.FINISHED
    wait: float | None = None
    old_version: str = ""
    new_version: str = ""
    new_digest: str = ""
    standby: tuple[int, ...] = ()  # a `linux.Process`
    lines: list[str] = field(default_factory=list)  # what has been done, for the command to print
    error: str = ""
    detail: str = ""
    # The next upgrade inherits these two, and so finishes what a failed one has left.
    stopped_pools: list[str] = field(default_factory=list)  # the batch entries that are to be started again
    last_old_revision: int = 0  # servers of this revision or an earlier one may run old code

    @classmethod
    def read(cls, board: Board) -> "Progress":
        saved, known = board.upgrade.read() or {}, {it.name for it in fields(cls)}
        return from_json(cls, {name: value for name, value in saved.items() if name in known})

    def write(self, board: Board) -> bool:
        return board.upgrade.write(asdict(self))

    def is_leaving(self, digest: str) -> bool:
        """Return whether the domain is being handed over from the code with this digest."""
        return self.step is Step.HANDING_OVER and digest != self.new_digest
