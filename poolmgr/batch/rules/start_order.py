"""The order in which an agent starts the requests that are not blocked."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from poolmgr.batch.definitions.model.values import Priority
from poolmgr.batch.rules.admission_key import Lane, Slot
from poolmgr.batch.rules.agents import AgentState
from poolmgr.batch.rules.why_blocked import Admission, Start, limits_of

_PRIORITY_ORDER = {Priority.HIGH: 0, Priority.MEDIUM: 1, Priority.LOW: 2}


class Waiting(Protocol):
    @property
    def due(self) -> float: ...
    @property
    def instance(self) -> int: ...


R = TypeVar("R", bound=Waiting)


def choose(
    admission: Admission,
    agent: AgentState,
    lanes: Iterable[Lane],
    head: Callable[[Lane, int], Sequence[R]],
) -> Iterator[tuple[R, Slot]]:
    """Yield the requests to start, each with its slot. `head(lane, n)` fetches a lane's first n due requests.

    Repeats go first, then items of started jobs. After that the order is by the priority of the category,
    of the process and of the type, then by due time and instance. A blocked lane does not delay the others.
    """
    open_lanes = [lane for lane in lanes if isinstance(admission.verdict(agent, lane.key), Start)]
    heap = [(_sort_key(agent, lane), lane.due, 0, index) for index, lane in enumerate(open_lanes)]
    heapq.heapify(heap)
    fetched: dict[int, list[R]] = {}
    while heap and admission.room(agent) > 0:
        sort_key, _, _, index = heapq.heappop(heap)
        lane = open_lanes[index]
        verdict = admission.verdict(agent, lane.key)
        if not isinstance(verdict, Start):
            continue
        if index in fetched:
            slot = Slot(lane.key, agent.name, verdict.assignment)
            admission.take(slot)
            yield fetched[index].pop(), slot
        else:
            fetched[index] = list(reversed(head(lane, admission.room(agent))))
        if rest := fetched[index]:
            heapq.heappush(heap, (sort_key, rest[-1].due, rest[-1].instance, index))


def _sort_key(agent: AgentState, lane: Lane) -> tuple[int, ...]:
    kind, category = (limit for _, _, limit in limits_of(agent, lane.key))
    assert category and kind
    return lane.rank, *(_PRIORITY_ORDER[part.priority] for part in (category, lane.key.task, kind))
