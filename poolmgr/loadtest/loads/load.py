"""The interface of scenarios and traces, through which `bench` and `simulate` read both."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from poolmgr.wire.headers import Batching


class Arrival(NamedTuple):
    at: float  # when it is meant to be sent, in seconds from the start
    service: str
    takes: float | None  # the service time, if the load gives one
    priority: int | None
    caller: int | None  # the caller's number, in a closed loop


class ArrivalSchedule(Protocol):
    """The requests of one run, in order."""

    next_at: float  # infinite if no request is to come, unless an `ended` brings one

    def take(self) -> Arrival: ...

    def ended(self, caller: int, at: float) -> None:
        """Record that a caller in a closed loop has had its answer."""


class Load(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def duration(self) -> float: ...

    @property
    def warmup(self) -> float:
        """The first seconds of the duration, which the figures leave out."""

    @property
    def timeout(self) -> float | None:
        """The seconds that a request may take, or None for BLOCKTIME."""

    @property
    def offered_by(self) -> Mapping[str, Sequence[str]]:
        """Each service, with the queues or entries that the load says offer it."""

    @property
    def batches(self) -> Mapping[str, Batching]:
        """The services that the load says run in micro-batches."""

    @property
    def notes(self) -> Sequence[str]:
        """What a reader of the report should know about the load."""

    def schedule(self, seed: int) -> ArrivalSchedule: ...


def check_warmup(warmup: float, duration: float) -> None:
    if warmup >= duration:
        raise ValueError(
            f"a warm-up of {warmup:g} s leaves nothing of a {duration:g} s run; the duration includes it"
        )
