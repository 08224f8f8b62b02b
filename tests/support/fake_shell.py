"""The real core in an imagined world, with a clock that the test turns."""

import heapq
import itertools
import json
import math
import tempfile
import textwrap
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from poolmgr.config.codec import from_json
from poolmgr.config.load import load
from poolmgr.core import snapshot
from poolmgr.core.dispatch.broker import HELD
from poolmgr.core.domain import Refused, Stage
from poolmgr.core.model.request import BY_BLOCKTIME, DEFAULT_ROUTE, Request
from poolmgr.core.model.server import NO_PROCESS, Exit, Server
from poolmgr.core.operations import boot


@cache
def settings(servers, resources="", services=""):
    sections = {"RESOURCES": f'STATEDIR "/state"\n{resources}', "SERVERS": servers, "SERVICES": services}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "app.ubb")
        file.write_text("".join(f"*{name}\n{textwrap.dedent(text)}\n" for name, text in sections.items()))
        report = load(str(file), programs=False)
    assert report.settings, [diagnostic.render() for diagnostic in report.diagnostics]
    text = json.dumps(asdict(report.settings)).replace(folder, "/app")
    return from_json(type(report.settings), json.loads(text))


@dataclass(eq=False)
class Call:
    service: str
    takes: object  # seconds, or a function that gives them when it starts
    made_at: float
    forward: str | None = None  # or several services, with spaces between them
    nested: dict | None = None  # the terms of a call that it makes, and waits for, when its time is up
    sends: dict | None = None  # the same, but it does not wait
    children: list = field(default_factory=list)
    waiter: object = None  # what goes on when it ends
    request: Request | None = None
    starts: list = field(default_factory=list)  # (time, SRVID, service)
    endings: list = field(default_factory=list)  # "ok", or a Failure
    ended_at: float = math.inf
    deaths: int = 0  # of servers that were running it

    @property
    def verdict(self):
        (ending,) = self.endings
        return ending if ending == "ok" else (ending.code, ending.outcome)


@dataclass(eq=False)
class Process:
    server: Server
    ready: bool = False
    alive: bool = True  # the domain hears of a death a moment later
    running: dict = field(default_factory=dict)  # calls, by attempt
    attempt: int = 0
    pinged: bool = False
    stopping: bool = False


class FakeShell:
    """It is the domain's shell. A server offers what `-s` names, or else WORK. Each thread is a slot."""

    def __init__(self, servers, resources="", services="", start_takes=lambda: 0.0):
        self.now = 0.0
        self.start_takes = start_takes
        self.start_fails = lambda server: False
        self.notice_takes = 0.0
        self.short_of = None
        self.traces = True  # servers say which request each of their calls comes from
        self.on_child = lambda parent, child: None
        self.processes = {}
        self.events = []
        self.after_step = lambda: None
        self._agenda = []
        self._order = itertools.count()
        self._life = 0
        self.domain = snapshot.restore(
            snapshot.initial_state(settings(servers, resources, services)), self, 0.0, 1
        )
        self._wake = 0.0
        assert self.finish(boot.boot(self.domain)) is None
        self.booted_at = self.now

    # What a test does.

    def call(self, service="WORK", takes=0.0, **terms):
        call = self._submit(None, None, service, takes, **terms)
        self.settle()
        return call

    def _submit(
        self,
        origin,
        root,
        service,
        takes=0.0,
        timeout=math.inf,
        priority=None,
        value=None,
        aim=DEFAULT_ROUTE,
        **acts,
    ):
        call = Call(service, takes, self.now, **acts)
        deadline = BY_BLOCKTIME if timeout is None else self.now + timeout
        call.request = Request(service, call, 1, call, deadline, priority)
        call.request.value, call.request.aim = value, aim
        call.request.extras = {"root": root} if root and self.traces else None
        if refusal := self.domain.broker.submit(call.request, origin, self.now):
            self.fail(call.request, refusal)
        return call

    def calls(self, count, **terms):
        return [self.call(**terms) for _ in range(count)]

    def cancel(self, *calls):
        for call in calls:
            if not call.endings:
                self.domain.broker.cancel(call.request, self.now)
        self.settle()

    def crash(self, server, **ending):
        self._exit(self.processes[server], "was killed by SIGKILL", **ending)
        self.wait(0)

    def begin(self, operation):
        """The list that will hold its result."""
        results = []
        self.domain.begin(operation, results.append)
        self.settle()
        return results

    def finish(self, operation):
        results = self.begin(operation)
        while not results:
            assert self.step(self.now + 10**6), "the operation never ends"
        return results[0]

    def wait(self, seconds):
        until = self.now + seconds
        while self.step(until):
            pass
        self.now = self.domain.now = until

    def step(self, until):
        when = min(self._wake, self._agenda[0][0] if self._agenda else math.inf)
        if when > until:
            return False
        self.now = self.domain.now = max(self.now, when)
        if self._agenda and self._agenda[0][0] <= self.now:
            heapq.heappop(self._agenda)[2]()
        self.settle()
        return True

    def settle(self):
        self._wake = self.domain.advance(self.now)
        self.after_step()

    def wake_by(self, when):
        self._wake = min(self._wake, when)

    def replace_supervisor(self):
        """The calls in flight are the client's to fail."""
        old, processes = self.domain, self.processes
        state = json.loads(json.dumps(snapshot.save(old)))
        memos = {server: snapshot.ServerRecord.of(server) for server in old.registry.servers}
        self._life += 1
        self.processes = {server: Process(server, alive=False) for server in processes}
        old.interrupt("the supervisor was killed")
        self.domain, self.processes = snapshot.restore(state, self, self.now, self._life * 10**9), {}
        for former, memo in memos.items():
            server = snapshot.seat(self.domain, memo, self.now)
            if memo.phase not in NO_PROCESS:
                process = self.processes[server] = processes[former]
                process.server, process.pinged = server, True
                for child in (child for call in process.running.values() for child in call.children):
                    self._wake_waiter(child)
                self._at(0, lambda process=process: self._tend(process))
            snapshot.resume(self.domain, server, memo, math.inf, self.now)
        self.settle()

    def size(self, queue="Q"):
        return self.domain.registry.queues[queue].size

    def times(self, event):
        """Since the boot."""
        return [round(when - self.booted_at, 6) for when, kind, _ in self.events if kind == event]

    def messages(self, event):
        return [message for _, kind, message in self.events if kind == event]

    @property
    def servers(self):
        return list(self.domain.registry.servers)

    @property
    def stopped(self):
        return self.domain.stage is Stage.STOPPED

    # The shell.

    def run(self, server, request):
        process, call, life = self.processes[server], request.payload, self._life
        assert len(process.running) < server.build.launch.threads, "it was given more than it has slots for"
        assert process.ready and not process.stopping
        if process.alive:
            assert not call.endings and self.now < request.deadline
            attempt = process.attempt = request.attempt
            process.running[attempt] = call
            call.starts.append((self.now, server.srvid, request.service))
            self._at(
                call.takes() if callable(call.takes) else call.takes,
                lambda: self._work(process, attempt, life),
            )
        return True

    def fail(self, request, failure):
        self._end(request.caller, failure)

    def start(self, server):
        process = self.processes[server] = Process(server)

        def started():
            if self.start_fails(process.server):
                self._exit(process, "exited with status 1")
            else:
                process.ready = process.pinged = True
                self._tend(process)

        self._at(self.start_takes(), started)

    def stop(self, server, *, ready):
        process = self.processes[server]
        process.stopping = True
        assert not process.running or not process.alive or not ready, "it was stopped while it worked"
        self._exit(process, "exited with status 0")

    def kill(self, server):
        self._exit(self.processes[server], "was killed by SIGKILL")

    def restarted(self, server):
        self.log("info", "rcmd", str(server))

    def remember(self, server):
        pass

    def shortage(self):
        return self.short_of

    def log(self, level, event, message, **fields):
        self.events.append((self.now, event, message))

    # The servers.

    def _at(self, delay, action):
        if delay != math.inf:
            heapq.heappush(self._agenda, (self.now + delay, next(self._order), action))

    def _end(self, call, ending):
        call.endings.append(ending)
        call.ended_at = self.now
        self._wake_waiter(call)

    def _wake_waiter(self, call):
        if call.waiter:
            self._at(0, call.waiter)
            call.waiter = None

    def _tend(self, process):
        if process.alive and process.ready and process.pinged and not process.running:
            process.pinged = False
            offers = frozenset(name for name, _ in process.server.build.launch.offers) or frozenset({"WORK"})
            self.domain.ready(process.server, offers, process.server.build.launch.threads, self.now)

    def _work(self, process, attempt, life):
        call = process.running[attempt]
        terms = call.nested or call.sends
        if terms and process.alive and life == self._life and not call.request.hops:
            child = self._submit(process.server, call.request.root, **terms)
            call.children.append(child)
            self.on_child(call, child)
            if call.nested and not child.endings:
                child.waiter = lambda: self._answer(process, attempt, life)
                self.domain.broker.block(process.server, child.request, self.now)
                return
        self._answer(process, attempt, life)

    def _answer(self, process, attempt, life):
        if not process.alive:
            return
        call, broker = process.running.pop(attempt), self.domain.broker
        if life != self._life:
            self._tend(process)
        elif call.forward:
            service, _, call.forward = call.forward.partition(" ")
            broker.forward(process.server, attempt, service, call, 1, self.now)
        elif broker.finish(process.server, attempt, self.now):
            self._end(call, "ok")

    def _exit(self, process, cause, **more):
        if not process.alive:
            return
        process.alive = False
        for call in process.running.values():
            call.deaths += 1

        def noticed():
            del self.processes[process.server]
            ending = Exit(cause, last_attempt=max(HELD, process.attempt), clean=process.stopping, **more)
            self.domain.exited(process.server, ending, self.now)

        self._at(self.notice_takes, noticed)


def refusal(result):
    assert isinstance(result, Refused)
    return str(result)
