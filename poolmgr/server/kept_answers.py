"""The answers that a server keeps until their callers have them, in case the supervisor dies meanwhile."""

from collections.abc import Iterable

from poolmgr.wire.transport import Message

_MAX_BYTES = 32 * 2**20  # above this the oldest are dropped, but never the latest
_OVERHEAD = 500  # bytes that an answer takes beside its payload


class KeptAnswers:
    def __init__(self) -> None:
        self.by_attempt: dict[int, Message] = {}
        self._bytes = 0

    def add(self, attempt: int, answer: Message) -> None:
        self.by_attempt[attempt] = answer
        self._bytes += len(answer[1]) + _OVERHEAD
        if self._bytes > _MAX_BYTES:
            self._drop_oldest()

    def drop(self, attempts: Iterable[int]) -> None:
        pop = self.by_attempt.pop
        for attempt in attempts:
            if answer := pop(attempt, None):
                self._bytes -= len(answer[1]) + _OVERHEAD

    def _drop_oldest(self) -> None:
        """Drop a quarter at a time, since finding the oldest in a dict costs as much as finding many."""
        for attempt in list(self.by_attempt)[:-1]:
            if self._bytes <= _MAX_BYTES * 3 // 4:
                return
            self.drop([attempt])
