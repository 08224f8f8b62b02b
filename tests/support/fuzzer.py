"""The real core under seeded random events, with its promises checked after every step.

Replay a failure with:  PYTHONPATH=tests python -m support.fuzzer SEED
"""

import contextlib
import functools
import math
import random
import sys

from poolmgr.core.dispatch.draining import GRACE
from poolmgr.core.model.entities import DEFAULT_ROUTE
from poolmgr.core.values import Phase, Refused, Selection
from poolmgr.errors import Code, Outcome
from support.fake_shell import settings
from support.resuming_shell import GAVE_UP, ResumingShell

ACTIONS = 600
RETRIES = 2
SERVICES = f"SAFE RETRIES={RETRIES} LOAD=200\nSLOW SVCTIMEOUT=3\nBACK RETRIES={RETRIES}"
SERVICES += f"\nTASK SVCTIMEOUT=3\nFLOW SVCTIMEOUT=3 RETRIES={RETRIES}\nBULK RETRIES={RETRIES}"
MAIN = 'main RQADDR=Q MIN={} MAX={} MAXQUEUE=30 MAXRSS=1G RECYCLE={} CLOPT="-s WORK,SAFE,SLOW -p {} -- {}"'
MARKS = ["2,6:5,1", "1,0:0,0", "1,0.5:1,0", "L100,2:300,0.3"]
OTHERS = [
    'lone MIN=2 MAXGEN=3 GRACE=20 CLOPT="-s SIDE"',
    'timely RQADDR=TIMELY MIN=0 MAX=5 TARGETWAIT=200ms CLOPT="-s SIDE"',
    'lazy RQADDR=LAZY MIN=0 MAX=2 CLOPT="-s SIDE -p 1,1:1,1"',
    'twin RQADDR=Q MIN=1 MAX=2 MAXQUEUE=30 CLOPT="-s WORK,SAFE,SLOW"',
]
# FRONT forwards to BACK, calls it or sends to it. A reload may rename, narrow or remove either entry.
FRONT = 'front RQADDR={} GRACE=0 MAXDISPATCHTHREADS={} CLOPT="-s FRONT"'
BACK = '{} RQADDR={} GRACE=0 MIN={} MAX=2 MAXDISPATCHTHREADS=3 CLOPT="-s {} -p 1,1:2,1"'
# TASK is an ordinary service, FLOW streams, and BULK is batched. Their servers may be of any kind.
MIXED = 'mixed RQADDR=M MIN=1 MAX=3 GRACE=0 {} CLOPT="-s TASK,FLOW,BULK {}"'
KINDS = ["", "MAXDISPATCHTHREADS=3", "CONCURRENCY=4", "CONCURRENCY=4"]
# FAST is so quick that its requests are sent ahead.
QUICK = 'quick RQADDR=K MIN={} MAX=3 GRACE=0 RECYCLE={} CLOPT="-s FAST"'
BATCH_SIZE, BATCH_WAIT = 4, 0.2
CLIENTS = [b"always reads", b"one", b"two", b"three"]
REPLY_LIMIT = "MAXREPLYBYTES 2M"
REPLY_SIZES = [10] * 20 + [5000] * 5 + [300_000] * 4 + [3_000_000]
RETRIED = {"BACK", "FLOW", "BULK"}
OPTIONAL = ("SIDE", "FRONT", "BACK")
# How often each action comes. Seeds from FOCUSED on dwell on drains, which the others seldom stress.
EVERYTHING = {"call": 40, "call_mixed": 20, "relay": 30, "burst": 2, "flood": 2, "cancel": 6, "crash": 5}
EVERYTHING |= {"administer": 5, "spoil_a_server": 1, "kill_supervisor": 0.5}
FOCUSED, DRAINS = 10**6, {"relay": 30, "administer": 1.5}


class Fuzzer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.steps = 0
        self.open = []
        self.ended = []
        self.operations = []
        self.promised = set()  # calls that no reload or shutdown may cost
        self.has_used_back = False  # FRONT has, under this supervisor
        start_takes = functools.partial(self.random.choice, [0, 0.01, 0.01, 0.5, 4])
        self.shell = ResumingShell(
            *self._file(), start_takes, ["reload", "close"], {"BULK": (BATCH_SIZE, BATCH_WAIT)}, seed=seed
        )
        self.shell.has_session = lambda: self.random.random() < 0.8
        self.free_since = {}  # for each queue: since when a server has been free while another holds requests
        self.reply_random = random.Random(seed)
        self.shell.exit_delay = 0.02
        self.shell.start_fails = lambda _: self.random.random() < 0.1
        self.shell.on_child = self._adopt
        self.shell.after_step = self._check
        self.shell.hook_takes = lambda: self.random.choice([0, 0, 0.2, 0.2, 3] * 10 + [math.inf])
        self.shell.tick_every_second()

    def run(self, weights):
        shell = self.shell
        actions = [getattr(self, f"_{name}") for name in weights]
        for action in self.random.choices(actions, list(weights.values()), k=ACTIONS):
            action()
            self._stop_or_resume_a_client()
            shell.wait(self.random.expovariate(8))
        shell.start_fails, shell.hook_takes = lambda _: False, lambda: 0
        self.shell.clients.stopped_at.clear()
        if self.random.random() < 0.5:
            self._recover()
        unfinished, limit = shell.begin(shell.domain.shutdown()), shell.now + 600
        while not unfinished and shell.step(limit, always_advance=True):
            pass
        assert unfinished, "the shutdown never ended"
        assert unfinished == [0]
        assert not any(self.shell.clients.expected.values()), "a shutdown lost a reply in silence"
        assert not self.open and not shell.processes and all(self.operations)
        assert all(len(call.endings) == 1 for call in self.ended)

    def _recover(self):
        shell = self.shell
        shell.wait(150)
        self._spoil_a_server()
        shell.wait(150)
        assert not self.open and all(self.operations), "something never ended"
        assert not shell.domain._hooks.pending, "a server was never told of a reload"
        assert not any(it.rss for it in shell.processes.values()), "a server stays above MAXRSS"
        for pool in shell.parts.registry.pools.values():
            least, most = (pool.entry.min, pool.entry.max) if pool.active else (0, 0)
            assert not pool.removed and pool.active != pool.halted
            assert all(it.state in ("idle", "dead") for it in pool.servers), "a server's work never ended"
            assert least - len(pool.stopped_ids) <= len(pool.members) == len(pool.servers) <= most
            assert not pool.stopped_ids.keys() & {server.srvid for server in pool.servers}
        assert not shell.session.attempts, "the journal keeps a call for ever"
        for process in shell.processes.values():
            shell.drop_confirmed(process)
            assert not process.kept, "a server keeps an answer for ever"

    def _file(self):
        choose = self.random.choice
        low = choose([0, 1, 2])
        main = MAIN.format(low, low + choose([1, 4]), choose([7, 1000]), choose(MARKS), choose("aab"))
        others = [entry for entry in OTHERS if self.random.random() < 0.6]
        front = FRONT.format(choose(["F", "F", "F2"]), choose([1, 4]))
        name, queue = choose([("back", "B"), ("back", "B"), ("back", "B2"), ("heir", "B")])
        back = BACK.format(name, queue, choose([0, 1]), choose(["BACK,SPARE"] * 3 + ["SPARE"]))
        others += [entry for entry in (front, back) if self.random.random() < 0.85]
        policy = choose([("", "-p 1,1:2,0.5"), (" TARGETWAIT=300ms", "")])
        others.append(QUICK.format(choose([1, 2, 2]), choose([150, 10**6])))
        others.append(MIXED.format(choose(KINDS) + policy[0], policy[1]))
        return (
            "\n".join([main, *others]),
            choose(["", "MAXSERVERS 10", "LDBAL N"]) + f"\n{REPLY_LIMIT}",
            SERVICES,
        )

    def _call(self):
        choose = self.random.choice
        call = self.shell.call(
            choose(["WORK", "WORK", "SAFE", "SLOW", "SIDE"]),
            takes=choose([0, 0.05, 0.05, 0.3, 0.3, 5]),
            timeout=choose([None, math.inf, 0.1, 2]),
            priority=choose([None, None, 1, 99]),
            forward=choose([None] * 8 + ["SIDE", "WORK"]),
        )
        self.open.append(call)

    def _call_mixed(self):
        choose = self.random.choice
        service = choose(["TASK", "FLOW", "BULK"])
        for _ in range(choose([1, 2, 6]) if service == "BULK" else 1):
            options = {"timeout": choose([None, math.inf, 0.1, 2]), "priority": choose([None, None, 1, 99])}
            if service == "FLOW":
                options |= {"items": choose([1, 5]), "reads_in": choose([0, 0, 0.1, 4])}
            elif service == "TASK":
                options |= {"ignores_cancel": choose([False, False, True]), "forward": choose([None, "BULK"])}
            call = self.shell.call(service, choose([0, 0.05, 0.3] * 5 + [8]), **options)
            self.open.append(call)

    def _relay(self):
        choose = self.random.choice
        back = {"service": "BACK", "takes": choose([0, 0.3]), "timeout": None, "forward": "BACK"}
        act = choose([{"forward": "BACK"}, {"forward": "BACK FRONT BACK"}, {"nested": back}, {"sends": back}])
        served = all(self.shell.parts.routes.choose(name, 1, DEFAULT_ROUTE) for name in ("FRONT", "BACK"))
        call = self.shell.call("FRONT", choose([0.05, 0.3, 2] * 10 + [2 * GRACE]), timeout=None, **act)
        self.open.append(call)
        # A drain waits only so long for a use that it has never seen, and BACK may not have used FRONT.
        if served and all(self.operations) and self.has_used_back and act != {"forward": "BACK FRONT BACK"}:
            self.promised.add(call)

    def _adopt(self, parent, child):
        self.open.append(child)
        if parent in self.promised:
            self.promised.add(child)

    def _burst(self):
        for _ in range(25):
            self._call()

    def _flood(self):
        """A backlog of quick calls, perhaps with a slow one. Other things happen before it has gone."""
        choose, shell = self.random.choice, self.shell
        takes = [choose([0.0002, 0.0007]) for _ in range(40)]
        takes[self.random.randrange(40)] = choose([0.0002, 0.0002, 0.03])
        calls = shell.flood(*takes, service="FAST", timeout=choose([None, None, 0.00825]))
        self.open += calls

        def call(**options):
            self.open.append(shell.call("FAST", 0.0002, timeout=None, **options))

        for _ in range(3):
            shell.wait(self.random.uniform(0, 0.004))
            servers = [server for server in shell.processes if server.queue.name == "K"]
            choose(
                [
                    lambda: shell.cancel(choose(calls)),
                    lambda: call(priority=choose([1, 99])),
                    lambda: call(forward="FAST"),
                    lambda: servers and shell.crash(choose(servers)),  # noqa: B023
                    lambda: self.random.random() < 0.4 and self._kill_supervisor(),
                    lambda: self.random.random() < 0.4 and self._administer(),
                ]
            )()

    def _stop_or_resume_a_client(self):
        name = self.reply_random.choice(CLIENTS[1:])
        if self.reply_random.random() < 0.1 and self.shell.clients.stopped_at.pop(name, None) is None:
            self.shell.clients.stopped_at[name] = self.shell.now

    def _cancel(self):
        if self.open:
            self.shell.cancel(self.random.choice(self.open))

    def _crash(self):
        if self.shell.processes:
            self.shell.crash(self.random.choice(list(self.shell.processes)))

    def _spoil_a_server(self):
        """Make an idle server of `main` grow past MAXRSS or stop responding. Only a health check can tell."""
        processes = self.shell.processes.values()
        if idle := [it for it in processes if it.ready and not it.running and it.server.entry.name == "main"]:
            process = self.random.choice(idle)
            setattr(process, *self.random.choice([("rss", 2**31), ("frozen", True)]))

    def _administer(self):
        domain, choose = self.shell.domain, self.random.choice
        name = choose(["lone", "lazy", "twin", "front", "B"])
        srvids = [server.srvid for pool in self.shell.parts.registry.named(name) for server in pool.servers]
        side = Selection(name, srvid=choose([None, None, choose([*srvids, *range(1, 4)])]))
        with contextlib.suppress(Refused):
            self.shell.tune("main", {choose(["MIN", "MAX", "HIGH"]): choose([1, 2, 3])})
        operation = choose(
            [
                domain.reload(settings(*self._file())),
                domain.restart(choose(["Q", "lone", "lazy", "M", "K"])),
                domain.stop_part(side),
                domain.boot_part(side),
                domain.boot_part(Selection()),
            ]
        )
        self.operations.append(self.shell.begin(operation))

    def _kill_supervisor(self):
        """What it sends in its last moments is lost."""
        shell = self.shell
        shell.after_step, shell.is_cut_off = lambda: None, True
        shell.wait(self.random.choice([0, 0.001, 0.003, 0.3]))
        for call in self.open:
            if call not in shell.sent:
                call.endings = call.endings or [GAVE_UP]
        self.ended += [call for call in self.open if GAVE_UP in call.endings]
        self.open = [call for call in self.open if GAVE_UP not in call.endings]
        self.operations, self.has_used_back, self.free_since = [], False, {}
        self.promised.clear()
        shell.replace_supervisor()
        shell.after_step = self._check
        self._check()

    def _check(self):
        self.steps += 1
        for call in self.open:
            self._check_call(call)
            if call.endings:
                choose = self.reply_random.choice
                self.shell.clients.reply(choose(CLIENTS), choose(REPLY_SIZES), self.shell.now)
        self.shell.clients.check(self.shell.now)
        assert CLIENTS[0] not in self.shell.clients.disconnected, "a client that reads was disconnected"
        self.ended += [call for call in self.open if call.endings]
        self.open = [call for call in self.open if not call.endings]
        registry = self.shell.parts.registry
        paused = any(it.in_hook for it in self.shell.processes.values())
        for queue in registry.queues.values():
            states = [(it, it.dispatch) for it in queue.servers if it.phase is Phase.SERVING]
            free = [
                it
                for it, state in states
                if state.used < state.slots and (state.slots > 1 or not state.paused)
            ]
            self._check_sent_ahead(queue, free)
            if free and (waiting := list(queue.dispatch.waiting.in_line)):
                assert all(it.service == "BULK" for it in waiting), "a request waits while a server is idle"
                is_filling = self.shell.now <= waiting[0].queued_at + BATCH_WAIT + 1e-9
                assert queue.depth < BATCH_SIZE and is_filling, "a batch waits though it could start"
            assert set(free) == set(queue.dispatch.free), "a free slot is not on offer"
            pauses = (it.dispatch.paused for it in queue.servers)
            starts = [it.started_at for it in pauses if it and it.service == "on_reload"] if paused else ()
            assert len(set(starts)) == len(starts), "two servers of a queue were told of a reload at once"
            self._excuse_crash_loop(queue)
            assert queue.depth == len(list(queue.dispatch.waiting))
            assert queue.name != "Q" or queue.depth <= 30 + 15, "the queue is not bounded"
        for balancer in {
            balancer for queue in registry.queues.values() for balancer in queue.dispatch.balancers
        }:
            assert balancer.best(1) == min(map(balancer.cost, balancer.queues))[-1], (
                "a worse queue is preferred"
            )
        for pool in registry.pools.values():
            srvids = [server.srvid for server in pool.members]
            assert len(set(srvids)) == len(srvids) <= pool.entry.max, "too many servers"
        assert {s for s in registry.servers if s.phase not in (Phase.BACKOFF, Phase.DEAD)} == set(
            self.shell.processes
        )

    def _check_sent_ahead(self, queue, free):
        shell, aside = self.shell, queue.dispatch.waiting.aside
        if free and aside:
            waited = shell.now - self.free_since.setdefault(queue, shell.now)
            assert waited <= 0.01, "a request that was sent ahead waits while another server is free"
        else:
            self.free_since.pop(queue, None)
        if queue.name == "K":
            channels = [shell.channels.get(shell.processes.get(server)) for server in queue.servers]
            if not any(channel.results for channel in channels if channel):
                unclaimed = sum(len(channel.unclaimed) for channel in channels if channel)
                assert len(aside) == unclaimed, "the depth is not exact"

    def _excuse_crash_loop(self, queue):
        """No drain waits for ever for servers that cannot start."""
        if queue.name[0] in "FB" and any(
            server.lifecycle.consecutive_crashes > 1 for server in queue.servers
        ):
            self.promised.clear()

    def _check_call(self, call):
        services = [start[2] for start in call.starts] if call.starts else ()
        self.has_used_back |= "BACK" in services
        assert len(services) <= 1 or len(services) <= 1 + call.hops + min(
            call.deaths, RETRIES * (1 + call.hops)
        ) * bool(RETRIED.intersection(services) or call.service == "SAFE"), "it ran again"
        assert len(call.endings) <= 1, "it ended twice"
        if not call.endings:
            assert not call.request or call.request.deadline > self.shell.now - 1e-9, (
                "it outlived its deadline"
            )
        elif call.endings == ["ok"]:
            assert call.received == call.items, "a stream lost items"
        else:
            code, outcome = call.verdict
            assert outcome != Outcome.NOT_RUN or not call.starts, "not_run, but it ran"
            overran = "SVCTIMEOUT" in call.endings[0].message
            assert code != Code.TPESVCERR or call.deaths or overran or call.orphaned, (
                "a death cost a request that it never began"
            )
            assert code != Code.TPESYSTEM or outcome == Outcome.NOT_RUN or self._is_in_doubt(call), (
                "a crash of the supervisor cost a call"
            )
            assert code != Code.TPENOENT or (call.request or call).service in OPTIONAL, (
                "a planned change lost a request"
            )
            is_quick = call.takes < 3 and (call.received or not (call.deaths or call.stalled))
            assert not (overran and is_quick), "SVCTIMEOUT ended a quick request"
            assert code != Code.TPENOENT or call not in self.promised, "a drain lost accepted work"

    def _is_in_doubt(self, call):
        """Return whether a call may be lost with the supervisor, since something else went wrong too."""
        return call.abandoned or bool(call.starts and (call.deaths or call.orphaned or call.items))


def run_seed(seed):
    """Returns the number of steps."""
    fuzzer = Fuzzer(seed)
    try:
        fuzzer.run(DRAINS if seed >= FOCUSED else EVERYTHING)
    except BaseException as error:
        error.add_note(f"seed {seed}, step {fuzzer.steps}, at {fuzzer.shell.now:.3f} s")
        error.add_note("\n".join(f"{when:.3f} {message}" for when, _, message in fuzzer.shell.events[-15:]))
        raise
    return fuzzer.steps


if __name__ == "__main__":
    print(run_seed(int(sys.argv[1])), "steps")
