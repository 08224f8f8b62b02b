"""What a scaling policy is. It says when a queue wants a server more or fewer; `Scaler` keeps the bounds."""

from typing import NamedTuple, Protocol

from poolmgr.core.model.queue import Queue


class Plan(NamedTuple):
    grow: bool
    since: float
    lag: float

    @property
    def at(self) -> float:
        return self.since + self.lag


class Policy(Protocol):
    def observe(self, queue: Queue, now: float) -> bool:
        """The depth has changed. True if that calls for a review. It must take constant time."""

    def review(self, queue: Queue, now: float) -> float:
        """Take stock, and make a plan. Returns when to do so again, even if nothing happens."""

    def plan(self, queue: Queue) -> Plan | None:
        """The next change of size, if the queue stays as it is."""

    def resized(self, now: float) -> None:
        """A server was added or retired."""

    def reason(self, queue: Queue, now: float) -> str:
        """What the policy sees now, for an operator."""

    def restraint(self) -> str | None:
        """Why it wants no more servers although requests wait too long, if that is so."""

    def advice(self, queue: Queue, now: float) -> str | None:
        """What the operator could change to serve the queue better."""
