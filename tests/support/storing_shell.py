"""The fake shell, extended with a system server and its database, and a seeded run of durable messages."""

import random
from collections import Counter, deque
from dataclasses import dataclass, field

from poolmgr.core.values import STORE_SERVICE, Action, Claim, Failure, Refused, Selection, StoredCounts
from support.fake_shell import Call
from support.resuming_shell import ResumingShell


class Delivery(Call):
    """One claim of a message. It is the payload, so it has a length."""

    def __len__(self):
        return 1


@dataclass(eq=False)
class Message:
    number: int
    service: str
    takes: float
    due: float
    state: str = "waiting"
    attempts: int = 0
    deliveries: list = field(default_factory=list)

    @property
    def claim(self):
        return self.number << 12 | len(self.deliveries)

    @property
    def starts(self):
        return [start[0] for delivery in self.deliveries for start in delivery.starts]


class StoringShell(ResumingShell):
    """The system server commits and then sends, and either may be the last thing that it does."""

    def __init__(self, *arguments, **options):
        self.database = {}
        self._process = None  # of the system server that delivers
        self._terms, self._verdicts, self._inbox, self._must_offer_all = {}, {}, deque(), False
        self._is_cycle_due = False
        super().__init__(*arguments, **options)
        self.domain.deliveries.begin(self, b"the domain's own", self.now)

    def store(self, service="WORK", takes=0.0, count=1):
        for _ in range(count):
            number = len(self.database) + 1
            self.database[number] = Message(number, service, takes, self.now)
        self._cycle_soon()

    def states(self):
        return Counter(message.state for message in self.database.values())

    def replace_supervisor(self, saved=None):
        self._process = None
        super().replace_supervisor(saved)
        self.domain.deliveries.begin(self, b"never to be used", self.now)

    # The `MessageShell` interface.

    def grant(self, server, holder):
        assert not (self._process and self._process.alive), "two system servers deliver at once"
        if not self.is_cut_off:
            self._process, self._must_offer_all = self.processes[server], True
            self._verdicts = {}
            self._cycle_soon()

    def offer(self, server, terms, max_bytes):
        self._terms |= terms
        self._cycle_soon()

    def report(self, server, verdicts):
        if not self.is_cut_off:
            self.after(
                self._random.choice([0, 0, 0.002]), self._take_verdicts, self.processes.get(server), verdicts
            )

    def _take_verdicts(self, process, verdicts):
        if process is self._process:
            self._verdicts |= {verdict.claim: verdict for verdict in verdicts}
            self._cycle_soon()

    # The system server.

    def _cycle_soon(self, delay=None):
        if delay is not None or not self._is_cycle_due:
            self._is_cycle_due = True
            self.after(self._random.choice([0.001, 0.004]) if delay is None else delay, self._cycle)

    def _cycle(self):
        self._is_cycle_due, process = False, self._process
        if process is None or not process.alive or process.stopping:
            return
        settled, self._verdicts = self._verdicts, {}
        for verdict in settled.values():
            self._apply(self.database[verdict.claim >> 12], verdict)
        running = [it for it in self.database.values() if it.state == "running"]
        again, self._must_offer_all = self._must_offer_all, False
        offered, held, due = running * again, Counter(it.service for it in running), {}
        for message in self.database.values():
            if message.state == "waiting" and message.due <= self.now:
                terms = self._terms.get(message.service) or self._terms[""]
                if held[message.service] < terms.window:
                    held[message.service] += 1
                    message.state, message.attempts = "running", message.attempts + 1
                    message.deliveries.append(Delivery(message.service, message.takes, self.now))
                    message.deliveries[-1].claim = message.claim
                    offered.append(message)
                else:
                    due.setdefault(message.service, []).append(message.due)
        counts = {name: StoredCounts(len(times), age=self.now - times[0]) for name, times in due.items()}
        claims = [
            Claim(it.claim, it.number, it.attempts, it.service, call, 50, None, {}, self.now - it.due, call)
            for it in offered
            for call in it.deliveries[-1:]
        ]
        self._inbox.append((process, self._supervisors, list(settled), claims, again, counts))
        self.after(0.0005, self._receive)

    def _apply(self, message, verdict):
        if verdict.action is Action.DONE:
            assert message.starts, "it was finished without a run"
            message.state = "done"
        elif message.state == "running" and message.claim == verdict.claim:
            message.state = "dead" if verdict.action is Action.DEAD else "waiting"
            if verdict.action is Action.RELEASE:
                assert not message.deliveries[-1].starts, "it ran, and spent no attempt"
                message.attempts -= 1
            if verdict.delay:
                message.due = self.now + verdict.delay
                self._cycle_soon(verdict.delay + 1e-6)

    def _receive(self):
        process, supervisor, settled, claims, again, counts = self._inbox.popleft()
        deliveries = self.domain.deliveries
        if process.alive and supervisor == self._supervisors and deliveries.is_delivering(process.server):
            deliveries.settle(settled)
            deliveries.deliver(claims, self.now)
            if again:
                deliveries.note_all_offered([claim.id for claim in claims])
            deliveries.note_counts(counts, None, self.now)

    def _report(self, server):
        capabilities = super()._report(server)
        return (
            capabilities._replace(services=frozenset([STORE_SERVICE]))
            if server.entry.is_system
            else capabilities
        )

    def _end(self, call, ending):
        if not isinstance(call, Delivery):
            super()._end(call, ending)
            return
        failure = ending if isinstance(ending, Failure) else None
        self.domain.deliveries.note_ends([(call.claim, 0.0 if failure else call.takes, failure)])


SERVERS = 'app RQADDR=Q MIN={} MAX=3 GRACE=0 MAXQUEUE=40 CLOPT="-s WORK,ONCE,SAFE -p 1,0.5:5,0.2"'
SERVICES = "SAFE DURABLE=Y RETRIES=2 RETRYDELAY=100ms SVCTIMEOUT=1\nONCE DURABLE=Y RETRIES=0"
RETRIES = {"SAFE": 2, "ONCE": 0}


def run_seed(seed):
    """Run durable messages through crashes and restarts. Return how many ended in each state."""
    choose = random.Random(seed).choice
    shell = StoringShell(SERVERS.format(choose([0, 2])), "", SERVICES, lambda: choose([0.01, 0.2]), seed=seed)
    shell.exit_delay, calls, supervisors = 0.02, [], []

    def crash(*, system):
        if servers := [server for server in shell.processes if server.entry.is_system == system]:
            shell.crash(choose(servers))

    def kill_supervisor():
        shell.is_cut_off = True
        shell.wait(choose([0, 0.003, 0.1]))
        shell.replace_supervisor()
        supervisors.append(shell.now)

    def administer():
        domain, app = shell.domain, Selection("app")
        operations = domain.restart("poolmgr.messages"), domain.restart("app"), domain.stop_part(app)
        shell.begin(choose([*operations, domain.boot_part(app), domain.boot_part(app)]))

    actions = [
        *[lambda: shell.store(choose(["SAFE", "ONCE"]), choose([0.0005, 0.0005, 0.05]), choose([1, 20]))] * 6,
        lambda: shell.store("SAFE", choose([0.3, 0.3, 5])),
        lambda: calls.append(shell.call("WORK", 0.001)),
        *[lambda: crash(system=False), lambda: crash(system=True)] * 2,
        kill_supervisor,
        administer,
    ]
    for _ in range(120):
        choose(actions)()
        shell.wait(choose([0.0007, 0.003, 0.02, 0.3]))
    shell.wait(30)
    assert not isinstance(shell.finish(shell.domain.boot_part(Selection("app"))), Refused)
    shell.wait(120)
    for message in shell.database.values():
        assert message.state in ("done", "dead"), "a message never ended"
        assert all(len(it.starts) <= 1 for it in message.deliveries), "one attempt ran twice"
        assert len(message.starts) <= message.attempts <= 1 + RETRIES[message.service], "it ran too often"
        is_in_doubt = any(it.made_at <= when for it in message.deliveries for when in supervisors)
        assert len(message.starts) == message.attempts or is_in_doubt, "it spent an attempt, and never began"
        failed = sum(
            bool(it.deaths or it.orphaned or it.takes > 1 or is_in_doubt) for it in message.deliveries
        )
        assert message.attempts <= failed + 1, "it ran again for no fault of its server"
    deliveries = shell.domain.deliveries
    assert not deliveries._open and not deliveries._verdicts and not deliveries._session.attempts
    assert shell.parts.registry.queues["Q"].depth == 0
    return shell.states()
