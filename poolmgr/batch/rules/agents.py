"""A server as every agent sees it: its definition, its bindings and its state."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from pydantic import Field

from poolmgr.batch.definitions.model.agents import QUARANTINE, Agent, WorkAssignment
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.definitions.model.values import Model
from poolmgr.errors import Error

MISSED_BEATS = 3


class ServerStatus(StrEnum):
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    OVERLOADED = "Overloaded"
    DOWN = "Down"


class DesiredState(StrEnum):
    """What an operator last asked of an agent."""

    RUN = "run"
    SUSPEND = "suspend"
    STOP = "stop"


class Binding(Model):
    assignment: WorkAssignment
    exclusive: bool = False


class AgentConfig(Model):
    agent: Agent = Agent()  # as its file last had it
    bindings: dict[str, Binding] = Field(default_factory=dict)
    dispatcher: bool = True
    os: str | None = None  # where it last started; None if it never has
    host: str | None = None

    def following(self, agent: Agent, assignments: Mapping[str, WorkAssignment]) -> "AgentConfig":
        """With a file applied. What an operator has changed lasts until the file changes the same thing."""
        was, now = self.agent.assignments, agent.assignments
        modes = {
            name: binding.exclusive
            for name, binding in self.bindings.items()
            if name in now or name not in was
        }
        modes |= {name: mode == "exclusive" for name, mode in now.items() if was.get(name) != mode}
        bindings = {
            name: Binding(assignment=assignments[name], exclusive=exclusive)
            for name, exclusive in modes.items()
            if name in assignments
        }
        dispatcher = self.dispatcher if agent.dispatcher == self.agent.dispatcher else agent.dispatcher
        return AgentConfig(agent=agent, bindings=bindings, dispatcher=dispatcher, os=self.os, host=self.host)

    def binding(self, binding: Binding) -> "AgentConfig":
        return self.model_copy(update={"bindings": self.bindings | {binding.assignment.name: binding}})

    def starting(self, os: str, peers: Iterable["AgentState"]) -> "AgentConfig":
        """A new server must not take all kinds of work where the others have each been given their own."""
        running = [peer.setup.bindings.values() for peer in peers if peer.status is not ServerStatus.DOWN]
        allotted = running and all(any(not each.exclusive for each in bindings) for bindings in running)
        unsafe = self.os is None and not self.bindings and allotted
        setup = self.binding(Binding(assignment=QUARANTINE)) if unsafe else self
        return setup.model_copy(update={"os": os})


@dataclass(frozen=True)
class AgentState:
    name: str
    setup: AgentConfig
    alive: bool = False  # an agent holds the name
    beat: float = 0.0
    order: DesiredState = DesiredState.RUN
    closing: bool = False
    overload: str | None = None
    trouble: str | None = None  # with its runners
    announced: str | None = None  # the status that notices have last told of
    overload_announced: float | None = None

    @property
    def lease(self) -> float:
        return MISSED_BEATS * self.setup.agent.heartbeat

    @property
    def status(self) -> ServerStatus:
        if not self.alive or self.closing or self.order is DesiredState.STOP:
            return ServerStatus.DOWN
        if self.order is DesiredState.SUSPEND:
            return ServerStatus.SUSPENDED
        return ServerStatus.OVERLOADED if self.overload else ServerStatus.RUNNING

    def as_of(self, now: float) -> "AgentState":
        """To an onlooker, one that has missed its heartbeats is down, even if no agent is there to notice."""
        return replace(self, alive=False) if now - self.beat > self.lease else self

    def pause(self, now: float) -> str | None:
        """Why it starts nothing at all, if that is so."""
        name, agent = self.name, self.setup.agent
        if not self.alive:
            return f"{name} is down" if self.setup.os else f"{name} has never been started; boot its domain"
        if self.closing:
            return f"{name} is shutting down"
        if self.order is not DesiredState.RUN:
            state = "stopped" if self.order is DesiredState.STOP else "suspended"
            return f"{name} is {state}, until `poolmgr agent resume`"
        if not self.setup.dispatcher:
            return f"the dispatcher of {name} is off"
        if agent.hours and not any(hours.covers(now, agent.zone) for hours in agent.hours):
            return f"{name} is outside its operation times ({', '.join(map(str, agent.hours))})"
        if self.overload:
            return f"{name} is overloaded: {self.overload}"
        return self.trouble and f"{name} has no runner: {self.trouble}"


def check_binding(
    name: str, binding: Binding, servers: Mapping[str, AgentState], tasks: Collection[Task], now: float
) -> list[str]:
    """Raises if the server may not have it. Returns warnings."""
    assignment = binding.assignment
    if problem := assignment.why_unbindable(now):
        raise Error(f"{assignment.name} cannot be bound: {problem}")
    if assignment.name in servers[name].setup.bindings:
        raise Error(f"{assignment.name} is bound to {name} already; to change its mode, unbind it first")
    overlapping = set()
    for server in servers.values():
        for other_name, other in server.setup.bindings.items():
            if other_name == assignment.name and other.exclusive != binding.exclusive:
                mode = "exclusive" if other.exclusive else "standard"
                raise Error(
                    f"{other_name} is bound to {server.name} in {mode} mode, and all must use one mode"
                )
            rivals = binding.exclusive and other.exclusive and other_name != assignment.name
            if rivals and assignment.match.overlaps(other.assignment.match, tasks):
                overlapping.add(other_name)
    return [
        f"{other} is exclusive too, and a request that matches both it and {assignment.name} will run nowhere"
        for other in sorted(overlapping)
    ]
