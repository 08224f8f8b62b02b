"""The fake shell, extended with sending ahead, and with a client that outlasts a supervisor."""

import copy
import itertools
import random
from collections import deque

from poolmgr.core.values import BY_BLOCKTIME, Failure, Resent
from poolmgr.errors import Code, Outcome
from support.fake_shell import Call, FakeShell

SECRET = b"sixteen bytes..."
GAVE_UP = Failure(Code.TPESYSTEM, Outcome.UNKNOWN, "the client gave up")


class Memory:
    """A journal's memory, which can grow up to a limit."""

    def __init__(self, limit=2**30):
        self.bytes, self.limit = bytearray(), limit

    def map(self, size):
        if size > self.limit:
            return None
        if size > len(self.bytes):
            self.bytes = self.bytes + bytes(size - len(self.bytes))
        return memoryview(self.bytes)


class Channel:
    max_size = 100

    def __init__(self, services, room):
        self.services, self._room = services, room
        self.unclaimed = deque()  # copies, since a record does not change with its request
        self.results = []
        self.run_begins = self.in_run = False

    def send(self, requests, *, first):
        fitting = requests[: self._room()]
        self.unclaimed += map(copy.copy, fitting)
        self.run_begins |= first and bool(fitting)
        return len(fitting)

    def revoke(self):
        count = len(self.unclaimed)
        self.unclaimed.clear()
        return count


class ResumingShell(FakeShell):
    """With a seed, results are read late, channels fill up, and messages take time or are lost in a crash."""

    def __init__(self, *arguments, seed=None, memory=None, **options):
        self._random = random.Random(seed)
        self._is_random = seed is not None
        self._ids = itertools.count(1)
        self._unpinged = set()  # processes that have yet to report to this supervisor
        self._deaf = set()  # those of them whose answers are lost until then
        self.channels = {}  # by process
        self.sent = {}  # the id and the options of each call of the session that has not ended
        self.has_session = lambda: True
        self.is_cut_off = False  # the supervisor is about to die, and what it sends no longer arrives
        self.claims = 0
        self.memory_of_journal = memory or Memory()
        super().__init__(*arguments, **options)
        self.domain.begin_recovery(self.memory_of_journal, self._replay, self.now)
        self.session = self.domain.open_session(SECRET)

    # What a test does.

    def flood(self, *takes, service="WORK", **options):
        """Make a call for each of these times, all in one turn of the supervisor."""
        calls = self._submit_together(service, takes) if options == {"timeout": None} else None
        calls = calls or [self._submit(None, None, service, seconds, **options) for seconds in takes]
        self.advance()
        return calls

    def cancel(self, *calls):
        super().cancel(*(call for call in calls if call.request))

    def replace_supervisor(self, saved=None):
        """The session's calls are sent again. Any other is the test's to fail."""
        self.is_cut_off = False
        for call in self.sent:
            call.request = None
        self._unpinged = set(self.processes.values())
        self._deaf = {process for process in self.processes.values() if self._chance(0.5)}
        after_step, self.after_step, self.session = self.after_step, lambda: None, None
        super().replace_supervisor(saved)
        self.domain.begin_recovery(self.memory_of_journal, self._replay, self.now)
        for process in self.processes.values():
            if channel := self.channels.get(process):
                self.domain.note_revoked([request.attempt for request in channel.unclaimed], self.now)
                channel.revoke()
                channel.run_begins = False
                self._collect(process)
        self.after(self._delay(), self._resume, self._supervisors)
        self.after_step = after_step
        self.advance()

    def advance(self):
        if self.domain.servers_with_runs and (self.timers.next_at() <= self.now or not self._chance(0.7)):
            for server in list(self.domain.servers_with_runs):
                self._collect(self.processes[server])
                self.domain.note_claims(server, self.now)
        super().advance()

    def drop_confirmed(self, process):
        if confirmed := self.domain.confirmed(process.server):
            for attempt in confirmed:
                process.kept.pop(attempt, None)
            confirmed.clear()

    # The `Shell` interface.

    def run_batch(self, server, requests):
        process = self.processes[server]
        channel = self.channels.get(process)
        if channel:
            channel.in_run, channel.run_begins = channel.run_begins and not self.is_cut_off, False
        if self.is_cut_off:
            return True
        self.drop_confirmed(process)
        return super().run_batch(server, requests)

    # The client.

    def _send(self, call, options):
        if self.session is None or not self.has_session():
            return super()._send(call, options)
        self.sent[call] = next(self._ids), options
        return self.domain.submit(
            call.service, call, 1, call, self.now, *options, self.session, self.sent[call][0]
        )

    def _submit_together(self, service, takes):
        calls = {Call(service, seconds, self.now): next(self._ids) for seconds in takes}
        session = self.session if self.has_session() else None
        plain = [(call, 1, call, number) for call, number in calls.items()]
        if (requests := self.domain.submit_many(service, plain, session, self.now)) is None:
            return None
        for call, request in zip(calls, requests, strict=True):
            call.request = request
            if session:
                self.sent[call] = calls[call], (BY_BLOCKTIME, None, None, None, None, None)
        return list(calls)

    def _resume(self, supervisor):
        if supervisor != self._supervisors:
            return
        session = self.domain.resume_session(SECRET)
        self.session = session or self.domain.open_session(SECRET)
        for call, (number, (*options, origin, _)) in list(self.sent.items()):
            origin = origin if origin in self.processes else None
            resent = Resent(
                call.service, call, 1, call, *options, origin, session, number, self.now - call.made_at
            )
            self._accept(call, self.domain.resubmit(resent, self.now) if session else GAVE_UP)
        self.domain.forget_unasked(self.session)

    def _replay(self, request, answer):
        assert answer == "ok", "the answer to a cancel was taken for a result"
        self._end(request.caller, answer)

    def _end(self, call, ending):
        if self.is_cut_off and call in self.sent:
            call.abandoned |= bool(call.request and call.request.server)
            call.request = None
            return
        super()._end(call, ending)
        if sent := self.sent.pop(call, None):
            self.after(self._delay(), self._confirm, sent[0], self.session)

    def _confirm(self, number, session):
        if session is self.session:
            self.domain.confirm(session, [number])

    def _give_up(self, call):
        if call not in self.sent:
            super()._give_up(call)

    # The servers.

    def _report(self, server):
        process, capabilities = self.processes[server], super()._report(server)
        if process.slots == 1:
            channel = Channel(capabilities.services, lambda: 3 if self._chance(0.1) else 1000)
            self.domain.offer_channel(server, self.channels.setdefault(process, channel))
        if process in self._unpinged:
            self._unpinged.remove(process)
            self._deaf.discard(process)
            for attempt, (_, answer) in list(process.kept.items()):
                super()._send_answer(process, attempt, answer)
            self.domain.note_report(server, process.last_attempt, list(process.running), self.now)
        return capabilities._replace(keeps_answers=True)

    def _send_answer(self, process, attempt, answer):
        channel = self.channels.get(process)
        if channel and channel.in_run and channel.unclaimed and answer == "ok":
            request = channel.unclaimed.popleft()
            waiting = process.server.queue.dispatch.waiting.in_line
            assert all(it.priority <= request.priority for it in waiting), (
                "a higher priority did not overtake"
            )
            channel.results.append((attempt, self.now, answer))
            self.claims += 1
            self._begin(process, [request])
            return
        if channel:
            channel.in_run = False
        if process not in self._deaf:
            self._collect(process)
            super()._send_answer(process, attempt, answer)

    def _collect(self, process):
        channel = self.channels.get(process)
        if channel is None:
            return
        results, channel.results = channel.results, []
        requests = self.domain.finish_claimed(process.server, results)
        for request, (attempt, _, answer) in zip(requests, results, strict=True):
            if request:
                self.on_answer(request)
            else:
                self.domain.note_late_answer(process.server, attempt, answer, self.now)

    def _work(self, process, attempt, supervisor):
        call = process.running.get(attempt)
        if call and (call.nested or call.sends):
            self._collect(process)
            supervisor = supervisor if call.request and not self.is_cut_off else -1
        super()._work(process, attempt, supervisor)

    def _report_exit(self, process, cause, aborted):
        self._collect(process)
        super()._report_exit(process, cause, aborted)
        self.channels.pop(process, None)

    def _chance(self, probability):
        return self._is_random and self._random.random() < probability

    def _delay(self):
        return self._random.choice([0, 0, 0.001, 0.2]) if self._is_random else 0
