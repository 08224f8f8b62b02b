"""The interface of a scaling policy, which says when one queue wants a server more or fewer."""

from typing import NamedTuple, Protocol


class Plan(NamedTuple):
    """A spawn or a decay that is due `lag` seconds after `since`."""

    grow: bool
    since: float
    lag: float

    @property
    def at(self) -> float:
        return self.since + self.lag


class Policy(Protocol):
    def observe(self, now: float) -> bool:
        """Note that the depth has changed, in constant time. Return True if that calls for a review."""

    def review(self, now: float) -> float:
        """Make a new plan. Return when to review again even if nothing happens."""

    def plan(self) -> Plan | None:
        """Return the next change of size, if the queue stays as it is."""

    def resized(self, now: float) -> None:
        """Note that a server was added or retired."""

    def reason(self, now: float) -> str:
        """Describe for an operator what the policy sees now."""

    def why_not_growing(self) -> str | None:
        """Say why the policy wants no more servers although requests wait too long, if that is so."""

    def advice(self, now: float) -> str | None:
        """Say what the operator could change to serve the queue better."""
