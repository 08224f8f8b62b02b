"""An agent as all the agents see it: its configuration, its state, and when it is dead or overloaded."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from pydantic import Field

from poolmgr.batch.definitions.model.agents import QUARANTINE, Agent, WorkAssignment
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.definitions.model.values import Model
from poolmgr.errors import Error

_LEASE_HEARTBEATS = 3


class AgentStatus(StrEnum):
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
    agent: Agent = Agent()  # This is the definition in the batch file that was last applied.
    bindings: dict[str, Binding] = Field(default_factory=dict)
    dispatcher: bool = True
    os: str | None = None  # The agent last started on this system. None means that it never has.
    host: str | None = None

    def with_file(self, agent: Agent, assignments: Mapping[str, WorkAssignment]) -> "AgentConfig":
        """Apply a batch file. An operator's change lasts until the file changes the same setting."""
        old, new = self.agent.assignments, agent.assignments
        removed = old.keys() - new.keys()
        modes = {name: binding.exclusive for name, binding in self.bindings.items() if name not in removed}
        modes |= {name: mode == "exclusive" for name, mode in new.items() if old.get(name) != mode}
        bindings = {
            name: Binding(assignment=assignments[name], exclusive=exclusive)
            for name, exclusive in modes.items()
            if name in assignments
        }
        dispatcher = self.dispatcher if agent.dispatcher == self.agent.dispatcher else agent.dispatcher
        return AgentConfig(agent=agent, bindings=bindings, dispatcher=dispatcher, os=self.os, host=self.host)

    def with_binding(self, binding: Binding) -> "AgentConfig":
        return self.model_copy(update={"bindings": self.bindings | {binding.assignment.name: binding}})

    def started_on(self, os: str, peers: Iterable["AgentState"]) -> "AgentConfig":
        """Record a start. Quarantine a new agent if every running peer is limited to assigned work."""
        running = [peer.config.bindings.values() for peer in peers if peer.status is not AgentStatus.DOWN]
        all_assigned = running and all(any(not bound.exclusive for bound in bindings) for bindings in running)
        quarantined = self.os is None and not self.bindings and all_assigned
        config = self.with_binding(Binding(assignment=QUARANTINE)) if quarantined else self
        return config.model_copy(update={"os": os})


@dataclass(frozen=True)
class AgentState:
    name: str
    config: AgentConfig
    alive: bool = False  # An agent process holds the lease on this name.
    beat: float = 0.0  # This is the time of the last heartbeat.
    desired: DesiredState = DesiredState.RUN
    closing: bool = False
    overload: str | None = None
    trouble: str | None = None  # This says why the agent cannot reach its runners.
    announced: str | None = None  # The last notice reported this status.
    overload_announced: float | None = None

    @property
    def lease(self) -> float:
        return _LEASE_HEARTBEATS * self.config.agent.heartbeat

    @property
    def status(self) -> AgentStatus:
        if not self.alive or self.closing or self.desired is DesiredState.STOP:
            return AgentStatus.DOWN
        if self.desired is DesiredState.SUSPEND:
            return AgentStatus.SUSPENDED
        return AgentStatus.OVERLOADED if self.overload else AgentStatus.RUNNING

    def as_of(self, now: float) -> "AgentState":
        """Return the state with the agent down if its lease has expired, even if no agent has noticed."""
        return replace(self, alive=False) if now - self.beat > self.lease else self

    def pause_reason(self, now: float) -> str | None:
        """Return why the agent starts no request at all, or None if it can start some."""
        name, agent = self.name, self.config.agent
        if not self.alive:
            return f"{name} is down" if self.config.os else f"{name} has never been started; boot its domain"
        if self.closing:
            return f"{name} is shutting down"
        if self.desired is not DesiredState.RUN:
            state = "stopped" if self.desired is DesiredState.STOP else "suspended"
            return f"{name} is {state}, until `poolmgr agent resume`"
        if not self.config.dispatcher:
            return f"the dispatcher of {name} is off"
        if agent.hours and not any(hours.covers(now, agent.zone) for hours in agent.hours):
            return f"{name} is outside its operation times ({', '.join(map(str, agent.hours))})"
        if self.overload:
            return f"{name} is overloaded: {self.overload}"
        return self.trouble and f"{name} has no runner: {self.trouble}"


def check_binding(
    name: str, binding: Binding, agents: Mapping[str, AgentState], tasks: Collection[Task], now: float
) -> list[str]:
    """Raise Error if the agent `name` may not have this binding. Otherwise return any warnings."""
    assignment = binding.assignment
    if problem := assignment.why_unbindable(now):
        raise Error(f"{assignment.name} cannot be bound: {problem}")
    if assignment.name in agents[name].config.bindings:
        raise Error(f"{assignment.name} is bound to {name} already; to change its mode, unbind it first")
    overlapping = set()
    for agent in agents.values():
        for other_name, other in agent.config.bindings.items():
            if other_name == assignment.name and other.exclusive != binding.exclusive:
                mode = "exclusive" if other.exclusive else "standard"
                raise Error(
                    f"{other_name} is bound to {agent.name} in {mode} mode, and all must use one mode"
                )
            both_exclusive = binding.exclusive and other.exclusive and other_name != assignment.name
            if both_exclusive and assignment.match.overlaps(other.assignment.match, tasks):
                overlapping.add(other_name)
    return [
        f"{other} is exclusive too, and a request that matches both it and {assignment.name} will run nowhere"
        for other in sorted(overlapping)
    ]


class FailureDetector:
    """Decides when a missed heartbeat means that its sender is dead.

    After a database outage every heartbeat is old. An agent therefore counts only the time during which its
    own cycles have run without a gap.
    """

    def __init__(self) -> None:
        self._watching_since = self._last_cycle = float("-inf")

    def record_cycle(self, now: float, heartbeat: float) -> None:
        if not 0 <= now - self._last_cycle <= 2 * heartbeat:
            self._watching_since = now
        self._last_cycle = now

    def record_outage(self) -> None:
        self._last_cycle = float("-inf")

    def expired(self, beat: float, lease: float) -> bool:
        return self._last_cycle - max(beat, self._watching_since) > lease


_WINDOW = 5.0  # CPU and memory use are averaged over this many seconds.
_HYSTERESIS = 5.0  # An overload ends this many percentage points below its threshold.


class OverloadDetector:
    """Decides when a host is too busy for more work."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque()
        self._overloads: dict[str, float] = {}  # This holds the use at which each overload began.
        self.cpu = self.memory = 0.0

    def add(self, now: float, cpu: float, memory: float) -> None:
        self._samples.append((now, cpu, memory))
        while not 0 <= now - self._samples[0][0] < _WINDOW:
            self._samples.popleft()
        _, self.cpu, self.memory = (fmean(column) for column in zip(*self._samples, strict=True))

    def overload(self, agent: Agent) -> str | None:
        reasons = []
        for name, use, threshold in (
            ("CPU", self.cpu, agent.cpu_threshold),
            ("memory", self.memory, agent.memory_threshold),
        ):
            lower = threshold and max(threshold - _HYSTERESIS, threshold / 2)
            if threshold and lower and use > (lower if name in self._overloads else threshold):
                began = self._overloads.setdefault(name, use)
                reasons.append(f"{name} use reached {began:.0f}%, against a threshold of {threshold:g}%")
            else:
                self._overloads.pop(name, None)
        return " and ".join(reasons) or None
