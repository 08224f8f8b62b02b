"""Which requests a server starts next."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from poolmgr.batch.definitions.model.values import Priority
from poolmgr.batch.rules.admission import Admission, Start, limit_of
from poolmgr.batch.rules.admission_key import Lane, Slot
from poolmgr.batch.rules.agents import AgentState

_PLACE = {Priority.HIGH: 0, Priority.MEDIUM: 1, Priority.LOW: 2}


class Waiting(Protocol):
    @property
    def due(self) -> float: ...
    @property
    def instance(self) -> int: ...


Request = TypeVar("Request", bound=Waiting)


def choose(
    admission: Admission,
    server: AgentState,
    lanes: Iterable[Lane],
    head: Callable[[Lane, int], Sequence[Request]],
) -> Iterator[tuple[Request, Slot]]:
    """Yields each with the slot that it takes. `head` gives the first so many due requests of a lane.

    Repeats go first, then items of started jobs. After that the order is by the priority of the category,
    of the process and of the type, then by due time and instance. A lane that cannot start holds up no other.
    """
    open_lanes = [lane for lane in lanes if isinstance(admission.verdict(server, lane.terms), Start)]
    heap = [(_standing(server, lane), lane.due, 0, place) for place, lane in enumerate(open_lanes)]
    heapq.heapify(heap)
    fetched: dict[int, list[Request]] = {}
    while heap and admission.room(server) > 0:
        standing, _, _, place = heapq.heappop(heap)
        lane = open_lanes[place]
        verdict = admission.verdict(server, lane.terms)
        if not isinstance(verdict, Start):
            continue
        if place in fetched:
            slot = Slot(lane.terms, server.name, verdict.assignment)
            admission.take(slot)
            yield fetched[place].pop(), slot
        else:
            fetched[place] = list(reversed(head(lane, admission.room(server))))
        if rest := fetched[place]:
            heapq.heappush(heap, (standing, rest[-1].due, rest[-1].instance, place))


def _standing(server: AgentState, lane: Lane) -> tuple[int, ...]:
    agent, task = server.setup.agent, lane.terms.task
    category = limit_of(agent.categories, task.category)
    kind = limit_of(None if lane.terms.is_job else agent.types, task.type)
    assert category and kind
    return lane.rank, _PLACE[category.priority], _PLACE[task.priority], _PLACE[kind.priority]
