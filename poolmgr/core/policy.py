"""What a scaling policy is. It says when a queue wants a server more or fewer; `Scaler` keeps the bounds."""

from typing import NamedTuple, Protocol

from poolmgr.core.queue import Queue


class Plan(NamedTuple):
    grow: bool
    since: float
    lag: float

    @property
    def at(self) -> float:
        return self.since + self.lag


class Policy(Protocol):
    def observe(self, queue: Queue, now: float) -> bool:
        """The queue has changed. True if the plan may have changed with it."""

    def plan(self, queue: Queue) -> Plan | None:
        """The next change of size, if the queue stays as it is."""

    def resized(self, now: float) -> None:
        """A server was added or retired."""

    def reason(self, queue: Queue, now: float) -> str:
        """What the policy sees now, for an operator."""
