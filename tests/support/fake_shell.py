"""The simulated shell, extended with servers that call each other, crash, hang and run hooks."""

import json
import math
import tempfile
import textwrap
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from poolmgr.config.codec import from_json
from poolmgr.config.load import load
from poolmgr.config.settings import BRIDGE
from poolmgr.core import snapshot
from poolmgr.core.domain import Domain, settings_in
from poolmgr.core.timers import Timers
from poolmgr.core.values import (
    BY_BLOCKTIME,
    NO_PROCESS,
    Capabilities,
    Failure,
    Forwarded,
    Phase,
    Refused,
    Stage,
)
from poolmgr.loadtest.simulation.shell import SimulatedProcess, SimulatedShell
from support.fake_clients import FakeClients

WINDOW = 2  # of a stream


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
    nested: dict | None = None  # the arguments of a call that it makes, and waits for, when its time is up
    sends: dict | None = None  # the same, but it does not wait
    items: int = 0  # if it is a stream: how many, each after `takes` seconds
    reads_in: float = 0.0  # seconds that its reader spends on each item
    ignores_cancel: bool = False
    received: int = 0  # items that its reader has been sent
    taken: int = 0
    batch: list = field(default_factory=list, repr=False)  # the calls that it last started with
    children: list = field(default_factory=list)
    waiter: object = None  # what continues when it ends
    request: object = None  # None if it was refused
    starts: list = field(default_factory=list)  # (time, SRVID, service)
    endings: list = field(default_factory=list)  # "ok", or a Failure
    ended_at: float = math.inf
    deaths: int = 0  # of servers that were running it
    stalled: bool = False  # it was sent to a server that a signal had stopped
    hops: int = 0  # how often a server has forwarded it
    abandoned: bool = False  # it was failed while a server had it, and its caller never heard
    orphaned: bool = False  # a server has exited with its answer, before that was confirmed

    @property
    def verdict(self):
        (ending,) = self.endings
        return ending if ending == "ok" else (ending.code, ending.outcome)


@dataclass(eq=False)
class Process(SimulatedProcess):
    last_attempt: int = 0
    ready: bool = False
    running: dict = field(default_factory=dict)  # calls, by attempt
    limits: dict = field(default_factory=dict)  # the service and the limit of each attempt
    credit: dict = field(default_factory=dict)  # the items that each stream's attempt may still send
    owes_report: bool = False  # it must report that it is ready, once it is idle
    in_hook: bool = False
    frozen: bool = False  # a signal has stopped it
    rss: int = 0
    kept: dict = field(default_factory=dict)  # the call and the answer of each unconfirmed attempt

    @property
    def slots(self):
        return 100 if self.server.entry.key == BRIDGE else self.server.revision.launch.slots

    @property
    def slots_used(self):
        return len({id(call.batch) for call in self.running.values()})


class FakeShell(SimulatedShell):
    """A server offers the services that `-s` names, or else WORK. With CONCURRENCY, it can cancel."""

    def __init__(self, servers, resources="", services="", start_takes=lambda: 0.0, hooks=(), batches=None):
        self.clients = FakeClients(self)
        super().__init__(
            settings(servers, resources, services), lambda _: self.start_takes(), self._report, self.clients
        )
        self.start_takes = start_takes
        self.start_fails = lambda server: False
        self.hooks = frozenset(hooks)
        self.batches = batches or {}  # the size and the wait of each batched service
        self.hook_takes = lambda: 0.0
        self.hook_error = ""
        self.short_of = None
        self.traces = True  # servers say which request each of their calls comes from
        self.on_child = lambda parent, child: None
        self.on_answer = lambda request: self._end(request.caller, "ok")
        self.on_failure = lambda request, failure: self._end(request.caller, failure)
        self.after_step = lambda: None
        self.events = []
        self.saves = []
        self.relayed = []
        self._supervisors = 0
        self.boot()
        self.booted_at = self.now

    # What a test does.

    def call(self, service="WORK", takes=0.0, **options):
        call = self._submit(None, None, service, takes, **options)
        self.advance()
        return call

    def calls(self, count, **options):
        return [self.call(**options) for _ in range(count)]

    def cancel(self, *calls):
        for call in calls:
            if not call.endings:
                self.domain.cancel(call.request, self.now)
        self.advance()

    def crash(self, server, **ending):
        self.end_process(self.processes[server], "was killed by SIGKILL", **ending)
        self.wait(0)

    def tune(self, name, values):
        return self.require(self.domain.tune(name, values))

    def require(self, operation):
        if isinstance(result := self.finish(operation), Refused):
            raise result
        return result

    def wait(self, seconds):
        until = self.now + seconds
        while self.step(until, always_advance=True):
            pass

    def advance(self):
        super().advance()
        self.after_step()

    def tick_every_second(self):
        self.domain.tick(self, self.now)
        self.after(1, self.tick_every_second)

    def current_state(self):
        """Return what would be saved now. A new Saver has saved nothing yet, so it always saves."""
        snapshot.Saver(self.parts).save(self.now)
        return self.saves.pop()

    def saved(self):
        """Return the last saved state, and the servers' records."""
        assert self.saves[-1] == self.current_state(), "a change was not saved"
        return json.loads(json.dumps([self.saves[-1], list(map(self.domain.record_of, self.servers))]))

    def replace_supervisor(self, saved=None):
        """The new supervisor gets only what was saved. The calls in flight are the client's to fail."""
        (state, records), servers, processes = saved or self.saved(), self.servers, self.processes
        self._supervisors += 1
        self.processes = {server: Process(server, alive=False) for server in processes}
        self.parts.interrupt("the supervisor was killed")
        self.processes, self.timers, self.clients = {}, Timers(), FakeClients(self)
        first_id = self._supervisors * 10**9
        self.domain = Domain(settings_in(state), self, self.clients, self.timers, self.now, first_id)
        self.domain.restore(state)
        for former, record in zip(servers, records, strict=True):
            server, phase = self.domain.adopt(record, self.now), Phase(record["phase"])
            if phase not in NO_PROCESS:
                process = self.processes[server] = processes[former]
                process.server, process.owes_report = server, True
                for child in (child for call in process.running.values() for child in call.children):
                    self._give_up(child)
                for attempt in process.credit:
                    self.after(0, self._close, process, attempt)
                self.after(0, self._report_if_idle, process)
            self.domain.resume(server, phase, math.inf, self.now)
        self.advance()

    def size(self, queue="Q"):
        return self.parts.registry.queues[queue].size

    def times(self, event):
        """Return the times of an event, in seconds since the boot."""
        return [round(when - self.booted_at, 6) for when, kind, _ in self.events if kind == event]

    def messages(self, event):
        return [message for _, kind, message in self.events if kind == event]

    @property
    def parts(self):
        return self.domain._parts

    @property
    def servers(self):
        return list(self.parts.registry.servers)

    @property
    def stopped(self):
        return self.domain.stage is Stage.STOPPED

    # The `Shell` and `Inspector` interfaces.

    def run(self, server, request):
        return self.run_batch(server, [request])

    def run_batch(self, server, requests):
        process, calls = self.processes[server], [request.payload for request in requests]
        assert process.slots_used < process.slots, "it was given more than it has slots for"
        assert not server.dispatch.paused or process.slots > 1, "a paused server was given a request"
        assert process.ready and not process.stopping
        (service,) = {request.service for request in requests}
        assert len(requests) <= self.batches.get(service, [1])[0], "a batch is too large"
        if not process.alive or process.frozen:
            for call in calls:
                call.stalled |= process.frozen
            return True
        self._begin(process, requests)
        return True

    def interrupt(self, server, request, how):
        self.after(0, self._close, self.processes[server], request.attempt)

    def allow_more(self, server, request, count):
        process = self.processes[server]
        if request.attempt in process.credit:
            if not process.credit[request.attempt]:
                self.after(request.payload.takes, self._yield, process, request.attempt, self._supervisors)
            process.credit[request.attempt] += count

    def relay(self, caller, answer):
        self.relayed.append((caller, getattr(answer, "code", answer)))

    def start(self, server):
        process = self.processes[server] = Process(server)
        self.after(self.start_takes(), self._started, process)

    def stop(self, server, *, ready):
        process = self.processes[server]
        assert not process.running or not process.alive or not ready, "it was stopped while it worked"
        super().stop(server, ready=ready)

    def restarted(self, server):
        self.log("info", "rcmd", str(server))

    def run_hook(self, server, hook):
        self.log("info", f"{hook}_hook", str(server))
        if hook == "reload":
            process = self.processes[server]
            process.in_hook = process.owes_report = True
            self.after(self.hook_takes(), self._end_hook, process)

    def save(self, state):
        self.saves.append(state)
        return True

    def memory_shortage(self):
        return self.short_of

    def log(self, level, event, message, **fields):
        self.events.append((self.now, event, message))

    def memory(self, server):
        return self.processes[server].rss if server in self.processes else None

    def progress(self, server):
        process = self.processes[server]
        return process.last_attempt, process.in_hook and (process.slots > 1 or not process.running)

    def is_suspended(self, server):
        return self.processes[server].frozen

    # The servers.

    def _begin(self, process, requests):
        calls = [request.payload for request in requests]
        takes = max(call.takes() if callable(call.takes) else call.takes for call in calls)
        for request, call in zip(requests, calls, strict=True):
            assert not call.endings and self.now < request.deadline, "it started after its end"
            assert not call.received, "a stream ran again"
            attempt = process.last_attempt = request.attempt
            process.running[attempt], call.batch = call, calls
            limit = None if request.kill_at == math.inf else request.kill_at
            process.limits[attempt] = request.service, limit
            call.starts.append((self.now, process.server.srvid, request.service))
            if call.items:
                process.credit[attempt] = WINDOW
            self.after(takes, self._yield if call.items else self._work, process, attempt, self._supervisors)

    def _submit(
        self,
        origin,
        root,
        service,
        takes=0.0,
        timeout=math.inf,
        priority=None,
        value=None,
        conversational=False,
        **acts,
    ):
        call = Call(service, takes, self.now, **acts)
        deadline = BY_BLOCKTIME if timeout is None else self.now + timeout
        headers = {"root": root} if root and self.traces else None
        headers = (headers or {}) | {"stream": WINDOW} if call.items else headers
        options = deadline, priority, value, headers, origin, False if conversational else None
        self._accept(call, self._send(call, options))
        return call

    def _send(self, call, options):
        return self.domain.submit(call.service, call, 1, call, self.now, *options)

    def _accept(self, call, result):
        if isinstance(result, Failure):
            self._end(call, result)
        else:
            call.request = result

    def _give_up(self, call):
        """The server that waits for this call has lost its connection to the supervisor."""
        self._wake_waiter(call)

    def _end(self, call, ending):
        call.endings.append(ending)
        call.ended_at = self.now
        self._wake_waiter(call)

    def _wake_waiter(self, call):
        if call.waiter:
            self.after(0, call.waiter)
            call.waiter = None

    def _report(self, server):
        launch = server.revision.launch
        services = frozenset(name for name, _ in launch.offers) or frozenset({"WORK"})
        hooks = self.hooks | {"cancel"} if launch.concurrency else self.hooks
        batches = {name: self.batches[name] for name in services & self.batches.keys()}
        process = self.processes[server]
        running = [(attempt, *process.limits[attempt]) for attempt in process.running]
        return Capabilities(services, launch.slots, hooks, frozenset({"SPARE"}), batches, running)

    def _started(self, process):
        if self.start_fails(process.server):
            self.end_process(process, "exited with status 1")
        else:
            process.ready = process.owes_report = True
            self._report_if_idle(process)

    def _end_hook(self, process):
        process.in_hook = False
        self._report_if_idle(process, self.hook_error)

    def _report_if_idle(self, process, hook_error=""):
        is_busy = process.running and process.slots == 1
        is_idle = process.ready and not (is_busy or process.in_hook or process.frozen)
        if process.alive and process.owes_report and is_idle:
            process.owes_report = False
            self.domain.ready(process.server, self._report(process.server), self.now, hook_error)

    def _yield(self, process, attempt, supervisor):
        """Send a stream's next item, or its end."""
        if attempt not in process.running or not process.alive or supervisor != self._supervisors:
            return
        call = process.running[attempt]
        if call.received == call.items:
            self._answer(process, attempt, supervisor)
        elif self.domain.note_items(process.server, attempt, 1):
            call.received += 1
            assert call.received - call.taken <= WINDOW, "a stream ran ahead of its reader"
            self.after(call.reads_in * (call.received - call.taken), self._take, call, supervisor)
            process.credit[attempt] -= 1
            if process.credit[attempt]:
                self.after(call.takes, self._yield, process, attempt, supervisor)

    def _take(self, call, supervisor):
        call.taken += 1
        if supervisor == self._supervisors and call.request:
            self.domain.note_taken(call.request, 1, self.now)

    def _close(self, process, attempt):
        """Answer a cancelled attempt. The members of a batch are answered only together."""
        call = process.running.get(attempt)
        if call and not call.ignores_cancel and len(call.batch) == 1:
            self._answer(process, attempt, None)

    def _work(self, process, attempt, supervisor):
        if attempt not in process.running:
            return
        call = process.running[attempt]
        options = call.nested or call.sends
        if options and process.alive and supervisor == self._supervisors and not call.hops:
            child = self._submit(process.server, call.request.root, **options)
            call.children.append(child)
            self.on_child(call, child)
            if call.nested and not child.endings:
                child.waiter = lambda: self._answer(process, attempt, supervisor)
                self.domain.block(process.server, child.request, self.now)
                return
        self._answer(process, attempt, supervisor)

    def _answer(self, process, attempt, supervisor):
        if not process.alive or attempt not in process.running:
            return
        call = process.running.pop(attempt)
        process.credit.pop(attempt, None)
        answer = "ok" if supervisor is not None else "cancelled"
        if supervisor is not None and call.forward:
            service, _, call.forward = call.forward.partition(" ")
            answer, call.hops = Forwarded(service, call, 1), call.hops + 1
        process.kept[attempt] = call, answer
        self._send_answer(process, attempt, answer)
        self._report_if_idle(process)

    def _send_answer(self, process, attempt, answer):
        server = process.server
        request = self.domain.running(server).get(attempt)
        if isinstance(answer, Forwarded) and request and request.id:
            self.domain.forward(server, attempt, answer, self.now)
        elif request := self.domain.finish(server, attempt, self.now):
            self.on_answer(request)
        else:
            self.domain.note_late_answer(server, attempt, answer, self.now)

    def end_process(self, process, cause, aborted=False):
        for call in process.running.values() if process.alive else ():
            call.deaths += 1
        for call, _ in process.kept.values():
            call.orphaned = True
        super().end_process(process, cause, aborted)


def refusal(result):
    assert isinstance(result, Refused)
    return str(result)
