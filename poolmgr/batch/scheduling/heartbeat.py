"""The heartbeat, which also publishes the server's state and how busy its host is."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import psutil

from poolmgr.batch.rules.overload import OverloadDetector
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import agents

_SAMPLE = 1.0  # seconds between readings, where there is a threshold


def _host_use() -> tuple[float, float]:
    return psutil.cpu_percent(), psutil.virtual_memory().percent


class Heartbeat:
    def __init__(self, sample: Callable[[], tuple[float, float]] = _host_use) -> None:
        self._sample = sample
        self._gauge = OverloadDetector()
        self._sampled = self._beaten = -math.inf

    def beat(self, cycle: Cycle, **state: Any) -> None:
        """Writes only if one is due, or the state has changed."""
        server, gauge, now = cycle.server, self._gauge, cycle.now
        agent = server.setup.agent
        if not 0 <= now - self._sampled < _SAMPLE:
            self._sampled = now
            gauge.add(now, *self._sample())
        if agent.cpu_threshold or agent.memory_threshold:
            cycle.wake_by(self._sampled + _SAMPLE)
        state["overload"] = gauge.overload(agent)
        changed = any(getattr(server, key) != value for key, value in state.items())
        if changed or not 0 <= now - self._beaten < 0.9 * agent.heartbeat:
            transaction, self._beaten = cycle.records.transaction, now
            transaction.database.check_version(transaction.execute)
            agents.write(transaction, cycle.name, beat=now, cpu=gauge.cpu, memory=gauge.memory, **state)
            transaction.changed |= changed
            cycle.servers[cycle.name] = dataclasses.replace(server, beat=now, **state)
        cycle.wake_by(self._beaten + agent.heartbeat)
