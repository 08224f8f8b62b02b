"""What becomes of the calls that were in flight when the last supervisor ended.

Their clients send them again. The journal says where each had been sent, and the servers say what began.

- A call runs now only if it provably never began. It then goes to the front of its queue.
- A call that had begun gets its server's answer, now or when that comes. A forward goes on from there.
- Any other call ends as unknown. So does a stream that had begun, since its first items may be lost.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from poolmgr.core.dispatch.admission import Admission
from poolmgr.core.dispatch.dispatcher import Dispatcher
from poolmgr.core.dispatch.journal import ABANDONED, HANDED_OVER, Entry
from poolmgr.core.dispatch.queue_routing import Routes
from poolmgr.core.model.entities import DEFAULT_ROUTE, Request, Server, Session, Stream
from poolmgr.core.model.registry import Registry
from poolmgr.core.shell import JournalMemory, Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import BY_BLOCKTIME, NO_PROCESS, STORE_SERVICE, Exit, Failure, Forwarded, Resent
from poolmgr.errors import Code, Outcome

SESSION_WAIT = 60.0  # seconds for which an inherited session waits for its client

_NO_REPLY = Failure(
    Code.TPESYSTEM, Outcome.UNKNOWN, "the supervisor was replaced while it ran, and its reply was lost"
)
_STREAM_BEGUN = _NO_REPLY._replace(message="the supervisor was replaced after the stream had begun")
_UNKNOWN_SESSION = _NO_REPLY._replace(message="the supervisor was replaced, and its session is not known")
ALREADY_ACCEPTED = object()  # the answer to a send that was handed over, or an event that was published
_NOT_KEPT = Failure(
    Code.TPESYSTEM, Outcome.NOT_RUN, "the supervisor was replaced, and the client no longer had the request"
)


@dataclass(eq=False)
class _Attempt:
    entry: Entry
    call: "_Call"
    has_begun: bool = False  # it is known to have
    answer: Any = None  # its server's answer, or a Failure, once either is known


@dataclass(eq=False)
class _Call:
    attempts: list[_Attempt] = field(default_factory=list)  # oldest first
    request: Request | None = None  # once its client has sent it again


class Recovery:
    def __init__(
        self,
        registry: Registry,
        routes: Routes,
        admission: Admission,
        dispatcher: Dispatcher,
        timers: Timers,
        shell: Shell,
    ) -> None:
        self._registry = registry
        self._routes = routes
        self._admission = admission
        self._dispatcher = dispatcher
        self._journal = dispatcher.journal
        self._timers = timers
        self._shell = shell
        self._replay: Callable[[Request, Any], None] = lambda request, answer: None
        self._resumable: dict[bytes, Session] = {}
        self._unasked: dict[Session, dict[int, _Call]] = {}
        self._undecided: dict[int, _Attempt] = {}  # by number, oldest first
        self._inherited: set[int] = set()  # the attempts whose answers their servers must still keep
        self._exits: dict[int, tuple[Server, Exit]] | None = {}  # by process, until the journal is loaded
        dispatcher.timeouts.on_inherited_overrun = self._on_overrun

    def begin(self, memory: JournalMemory, replay: Callable[[Any, Any], None], now: float) -> None:
        """Load the journal, once the servers have been adopted. `replay` passes on a server's answer."""
        self._replay = replay
        sessions, entries, lost_sends = self._journal.load(memory)
        if lost_sends:
            message = f"{lost_sends} waiting send(s) were lost with the last supervisor"
            self._shell.log("error", "sends_lost", message, count=lost_sends)
        self._resumable = {session.secret: session for session in sessions if not session.is_own}
        self._unasked = {session: {} for session in sessions}
        servers = {it.dispatch.process: it for it in self._registry.servers if it.phase not in NO_PROCESS}
        exits, self._exits = self._exits or {}, None
        # The attempts of a request that was handed over are decided under its new session.
        handed_over = {(it.session, it.call_id) for it in entries if it.process == HANDED_OVER}
        for entry in entries:
            if (entry.session, entry.call_id) in handed_over:
                self._inherit(entry._replace(process=HANDED_OVER), None, False)
            else:
                self._inherit(entry, servers.get(entry.process), entry.process in exits)
        for process, (server, ending) in exits.items():
            self._on_exit(process, server, ending, now)
        if sessions:
            self._timers.set(self, now + SESSION_WAIT, Recovery._close_unused)

    # What clients say.

    def resume(self, secret: bytes) -> Session | None:
        """Return the inherited session that has this secret, unless a client has begun to use it."""
        if session := self._resumable.get(secret):
            session.is_asked_for = True
        return session

    def resubmit(self, resent: Resent, now: float) -> Request | Failure:
        """Take a request that its client had sent to an earlier supervisor."""
        service, payload, size, caller, deadline, priority, value, headers, _, session, call_id, age = resent
        if session not in self._unasked or not session.slot:
            return _UNKNOWN_SESSION
        self._resumable.pop(session.secret, None)
        if deadline == BY_BLOCKTIME:
            route = self._routes.choose(service, size, DEFAULT_ROUTE)
            deadline = now - age + (route.blocktime if route else self._registry.settings.blocktime)
        options = deadline, priority, value, headers
        call = self._unasked[session].pop(call_id, None)
        if call is None or not call.attempts:
            if payload is None:
                return _NOT_KEPT
            return self._admission.submit_resent(resent._replace(deadline=deadline), now)
        request = call.request = Request(service, payload, size, caller, *options, session, call_id)
        request.id, request.queued_at, request.is_undecided = call.attempts[-1].entry.request, now, True
        if caller is None:
            session.sends[call_id] = request
        if headers and "stream" in headers:
            request.stream = Stream(deadline - now + age)
        if deadline != math.inf:
            self._timers.set(request, deadline, self._on_deadline)
        self._decide(call, now, front=False)
        return request

    def own_session(self, secret: bytes) -> Session | None:
        """Return the session of the domain's durable messages. It is opened with this secret if need be."""
        inherited = next((session for session in self._unasked if session.is_own), None)
        return inherited or self._journal.open(secret, is_own=True)

    def knows(self, session: Session | None, call_id: int) -> bool:
        """Return whether an earlier supervisor wrote a call down, which has not been sent again yet."""
        return session in self._unasked and call_id in self._unasked[session]

    def take_event_count(self, session: Session, call_id: int) -> int:
        return self._unasked[session].pop(call_id).attempts[-1].entry.request

    def forget_unasked(self, session: Session) -> None:
        """Forget the inherited calls of a session that have not been sent again by now."""
        self._resumable.pop(session.secret, None)
        calls = self._unasked.pop(session, {})
        self._journal.confirm(session, calls)
        for call in calls.values():
            self._forget(call)

    def close(self, session: Session) -> None:
        self.forget_unasked(session)
        self._journal.close(session)

    # What servers say.

    def note_answer(self, server: Server, number: int, answer: Any, now: float) -> None:
        """Take the answer to an attempt that no request of this supervisor waits for."""
        attempt = self._undecided.get(number)
        if attempt is not None and attempt.entry.process == server.dispatch.process:
            if attempt.entry.call_id not in attempt.entry.session.attempts:
                self._inherited.discard(number)
            self._settle(attempt, answer, now)
        if number not in self._inherited and server.dispatch.confirmed is not None:
            server.dispatch.confirmed.append(number)

    def note_revoked(self, numbers: Iterable[int], now: float) -> None:
        """Take the attempts that the last supervisor had sent ahead, and that no server had claimed."""
        for number in sorted(numbers, reverse=True):
            if attempt := self._undecided.get(number):
                self._erase(attempt, now)

    def note_report(self, server: Server, last_begun: int | None, running: Iterable[int], now: float) -> None:
        """Take the report of a server that has repeated every answer that it still has."""
        running = set(running)
        for attempt in self._attempts_of(server.dispatch.process):
            if attempt.entry.attempt in running:
                attempt.has_begun = True
                self._decide(attempt.call, now, front=True)
            else:
                self._conclude(attempt, last_begun, _NO_REPLY, now)

    def note_exit(self, server: Server, ending: Exit, now: float) -> None:
        if self._exits is None:
            self._on_exit(server.dispatch.process, server, ending, now)
        else:
            self._exits[server.dispatch.process] = server, ending

    # Upgrades.

    def hand_over(self, requests: list[Request], secret: bytes) -> bool:
        """Make a session of requests that no client will send again, numbered from 0. Return False if the
        journal has no room. The next supervisor then resubmits them, as their client would.
        """
        journal = self._journal
        if (session := journal.open(secret)) is None:
            return False
        for number, request in enumerate(requests):
            journal.count_send(request, is_waiting=False)
            journal.overrule(request, HANDED_OVER)  # its client may not have learnt that it was accepted
            if request.server is not None:
                journal.record_again(request, request.server.dispatch, session, number)
        return bool(session.slot)

    def _inherit(self, entry: Entry, server: Server | None, has_exited: bool) -> None:
        session, call_id = entry.session, entry.call_id
        confirmed = server.dispatch.confirmed if server and not has_exited else None
        session.attempts[call_id] = entry.slot, entry.attempt, confirmed, session.attempts.get(call_id)
        call = self._unasked[session].setdefault(call_id, _Call())
        attempt = _Attempt(entry, call)
        if entry.process == HANDED_OVER:
            attempt.answer = ALREADY_ACCEPTED
        elif server is None and not has_exited:
            attempt.answer = _NO_REPLY
        else:
            self._undecided[entry.attempt] = attempt
            self._inherited.add(entry.attempt)
        call.attempts.append(attempt)

    def _forget(self, call: _Call) -> None:
        for attempt in call.attempts:
            if self._undecided.get(attempt.entry.attempt) is attempt:
                del self._undecided[attempt.entry.attempt]
                self._inherited.discard(attempt.entry.attempt)

    def _attempts_of(self, process: int) -> list[_Attempt]:
        """Return them newest first, so that those which go to the front of a queue end up in order."""
        return [it for it in reversed(self._undecided.values()) if it.entry.process == process]

    def _on_exit(self, process: int, server: Server, ending: Exit, now: float) -> None:
        message = f"server {server} {ending.cause} after it had begun the request, and the reply was lost"
        for attempt in self._attempts_of(process):
            self._conclude(
                attempt, ending.last_attempt, Failure(Code.TPESVCERR, Outcome.UNKNOWN, message), now
            )

    def _on_overrun(self, number: int, failure: Failure, now: float) -> None:
        """Its server is told to cancel it, and the answer to that must not pass for a result."""
        if attempt := self._undecided.get(number):
            entry = attempt.entry
            self._inherited.discard(number)
            if entry.call_id in entry.session.attempts:
                request = Request(
                    "", None, 0, None, session=entry.session, call_id=entry.call_id, id=entry.request
                )
                self._journal.overrule(request, ABANDONED)
            self._settle(attempt, failure, now)

    def _conclude(self, attempt: _Attempt, last_begun: int | None, loss: Failure, now: float) -> None:
        """Settle an attempt that its server will never answer. A server begins its attempts in order."""
        if last_begun is not None and attempt.entry.attempt > last_begun:
            self._erase(attempt, now)
        else:
            self._settle(attempt, loss, now)

    def _erase(self, attempt: _Attempt, now: float) -> None:
        entry = attempt.entry
        del self._undecided[entry.attempt]
        self._journal.erase_attempt(entry.session, entry.call_id, entry.attempt)
        attempt.call.attempts.remove(attempt)
        self._decide(attempt.call, now, front=True)

    def _settle(self, attempt: _Attempt, answer: Any, now: float) -> None:
        del self._undecided[attempt.entry.attempt]
        attempt.answer = answer
        self._decide(attempt.call, now, front=False)

    def _decide(self, call: _Call, now: float, *, front: bool) -> None:
        """Run, answer or fail a call that has been sent again, if enough is known."""
        request, latest = call.request, call.attempts[-1] if call.attempts else None
        if request is None or not request.is_undecided:
            return
        if latest and latest.answer is None and not (latest.has_begun and request.stream):
            return
        request.is_undecided = False
        self._timers.clear(request)
        if latest is None and request.payload is None:
            self._dispatcher.fail(request, _NOT_KEPT)
        elif latest is None:
            self._admission.place(request, Outcome.NOT_RUN, now, front=front)
        elif isinstance(latest.answer, Forwarded):
            request.hops = len(call.attempts) - 1
            self._admission.pass_on(request, latest.answer, now)
        elif isinstance(latest.answer, Failure):
            self._dispatcher.fail(request, latest.answer)
        elif request.stream is not None:
            self._dispatcher.fail(request, _STREAM_BEGUN)
        elif request.caller is None:
            request.ended = True
            self._journal.forget_send(request)
        elif latest.answer is ALREADY_ACCEPTED and request.service != STORE_SERVICE:
            self._dispatcher.fail(request, _NO_REPLY)
        else:
            request.ended = True
            self._replay(request, latest.answer)

    def _on_deadline(self, request: Request, now: float) -> None:
        message = "its deadline passed while a server had it from the last supervisor"
        self._dispatcher.withdraw(request, Code.TPETIME, message, now)

    def _close_unused(self, _: float) -> None:
        for session in list(self._resumable.values()):
            if not session.is_asked_for:
                self.close(session)
