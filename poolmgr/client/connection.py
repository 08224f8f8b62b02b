"""A connection to a domain, with its calls in flight. Its owner does all the locking.

If the supervisor goes while calls are in flight, the connection waits for the next one and sends them again.
That supervisor knows which had begun, so none runs twice. With several addresses, a machine that is stopping
keeps the calls that it has accepted, and the others go to the next.
"""

import contextlib
import copy
import math
import os
import select
from collections.abc import Callable, Generator, Iterator
from time import monotonic
from typing import Any, cast

from msgpack import unpackb

from poolmgr.client import exiting
from poolmgr.client.call import Call, Uncollected, serving
from poolmgr.client.connector import Connector, Joined
from poolmgr.client.overlap import FormerLost, Overlap
from poolmgr.client.reconnection import LOST, Reconnected, Reconnection, lost, messages_to_repeat, why_ended
from poolmgr.client.stream_call import StreamCall
from poolmgr.errors import SHUTTING_DOWN, CallError, Code, Outcome
from poolmgr.wire import headers
from poolmgr.wire.codec import MAX_INLINE, NIL, Header, Payload, header_packer
from poolmgr.wire.transport import ClientLink, Waiter

_CLOSE_WAIT = 1.0  # seconds of silence from the supervisor after which a thread takes over the closing
CLOSE_LIMIT = 20.0  # seconds of silence after which closing gives up
_PING_WAIT = 0.7  # seconds of silence after which a call that is past its deadline is given up

_SMALL = headers.ALWAYS_KEPT  # only such a request may wait to leave with others
MAX_KEPT = 64 * 2**20  # bytes of larger requests, beyond which no more are kept for the next supervisor
_MAX_HELD = 64  # requests that leave in one message
_CONFIRM_EVERY, _CONFIRM_BATCHES_EVERY = 32, 256  # answers, after which the supervisor is told of them

_CLOSED = "its client was closed"
_INTERRUPTED = "the client was interrupted in the middle of a message"
_UNCONFIRMED = "its client was closed before the supervisor confirmed that it had arrived"
_TOO_MUCH = "the supervisor is being replaced, and this client already keeps 64 MiB of requests for the next"

# This is called just before a link is closed or handed to another thread, with the one that follows it.
OnLinkChange = Callable[[ClientLink, ClientLink | None], None]


class Connection:
    def __init__(
        self, connector: Connector, joined: Joined, on_link_change: OnLinkChange = lambda old, new: None
    ) -> None:
        self.link, self._session = joined.link, joined.session
        self._connector = connector
        self._on_link_change = on_link_change
        self.open = True
        self.wakeup_armed = False  # whether the link's descriptors would signal a new message
        # Replies that came together are often followed by as many requests, which may then leave together.
        self.may_hold = 0
        self.held: list[object] = []
        self._pack = header_packer()
        self._calls: dict[int, Call | None] = {}  # None where the reply is no longer wanted
        self._answered: list[int] = []  # the calls whose answers the supervisor has yet to hear of
        self._large: dict[int, int] = {}  # the size of each large request that is kept
        self._large_bytes = 0
        self._lost_at = math.inf  # when the last supervisor went, while the next has yet to come
        self._current = joined.link  # `link` includes the former ones too
        self._former: dict[ClientLink, set[int]] = {}  # to stopping machines, with the ids of their calls
        self._received = 0
        self._silence = -1, 0.0  # a count of messages received, and since when it has not changed
        self._ping = 0  # the id of the last ping that asked whether the supervisor is alive
        # Marks the calls of a domain's own servers, which a shutdown still accepts.
        self._origin = os.environ.get("POOLMGR_CALLER")
        self._adapts_headers = bool(self._origin) or not self.link.local or connector.has_several

    @property
    def unwritten(self) -> bool:
        """Whether sent data is waiting for room in the socket. If so, `write` has to be called."""
        return self.open and bool(self.link.unwritten)

    def send(self, call: Call, blocking: bool) -> bool:
        """Send a call without waiting. Return False, with the call unsent, if the connection is lost."""
        if self.held:
            self.flush()
        if self.open and (self._calls or self.link.buffered) and self.link.readable():
            self.read_replies(None, True)
        if not self.open:
            return False
        header = self._adapt_header(call, blocking) if self._adapts_headers else call.header
        payload = call.payload
        self.wakeup_armed = not self._calls
        call.sent_at = monotonic()
        self._calls[call.id] = call
        try:
            self.link.send(header, payload)
        except BaseException as error:
            del self._calls[call.id]
            if isinstance(error, TypeError | OverflowError):  # the header cannot be encoded
                raise
            self._after_failed_write(error)
            return self.send(call, blocking)
        if len(payload) > _SMALL:
            self._keep_large(call)
        return True

    def hold(self, call: Call, blocking: bool, now: float) -> bool:
        """Let a call wait to leave with the next few, or return False. `flush` must follow soon.

        Call this only while `may_hold` is above zero.
        """
        payload = call.payload
        if len(payload) > _SMALL or "op" in call.header:
            return False
        header = self._adapt_header(call, blocking) if self._adapts_headers else call.header
        self._calls[call.id], call.sent_at = call, now
        is_plain = len(header) == 3  # it has only `v`, `id` and `service`
        self.held.append((call.id, header["service"], payload) if is_plain else header | {"data": payload})
        self.may_hold -= 1
        if not self.may_hold or len(self.held) == _MAX_HELD:
            self.flush()
        return True

    def flush(self) -> None:
        if self.held:
            held, answered, self.held, self._answered = self.held, self._answered, [], []
            self._send_header(headers.make_confirmation("many", answered), self._pack(held))

    def write(self) -> None:
        if self.open:
            try:
                self.link.write()
            except BaseException as error:
                self._after_failed_write(error)

    def send_control(self, op: str, call: Call) -> None:
        """Send a "cancel" or a "wait" for a call, if it is still in flight."""
        if self._calls.get(call.id):
            call.notes += (op,) * (op not in call.notes)
            self._send_header(headers.make_control(op, call.id, self._origin))

    def send_more(self, call: StreamCall, count: int) -> None:
        if self._calls.get(call.id):
            self._send_header(headers.make_taken(call.id, count))

    def read_replies(self, until: Call | None = None, readable: object = False) -> None:
        """Read the replies that have arrived, but stop after the reply to `until`."""
        self.wakeup_armed = False
        while self.open:
            try:
                if not (readable or self.link.readable()):
                    self.wakeup_armed = True
                    return
                readable = False
                if message := self.link.recv_nowait():
                    self._received += 1
                    header, payload = message
                    if "many" in header:
                        self._take_many(unpackb(payload))
                    else:
                        self._take(header, payload)
                        if len(self._answered) >= _CONFIRM_EVERY or len(payload) > MAX_INLINE:
                            self._confirm()
                    if self._former and self.open:
                        self._close_former(
                            [it for it, ids in self._former.items() if self._calls.keys().isdisjoint(ids)]
                        )
                    if until is not None and until.reply is not None:
                        return
            except ConnectionError:
                with self._closed_if_interrupted():
                    self._on_loss()
            except FormerLost as end:
                with self._closed_if_interrupted():
                    self._close_former([end.args[0]])
            except Reconnected as end:
                with self._closed_if_interrupted():
                    self._resume(end.args[0])
            except BaseException:  # Ctrl-C, with a reply half read
                self.close(Code.TPESYSTEM, _INTERRUPTED)
                raise

    @contextlib.contextmanager
    def _closed_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close(Code.TPESYSTEM, _INTERRUPTED)
            raise

    def has_calls(self) -> bool:
        return bool(self._calls)

    def in_flight(self) -> list[Call]:
        return [call for call in self._calls.values() if call]

    def oldest(self) -> Call | None:
        return next(filter(None, self._calls.values()), None)

    def forget(self, call: Call) -> None:
        if call.id in self._calls:
            self._calls[call.id] = None

    def give_up(self, call: Call) -> None:
        """End a call whose `give_up` time has come, or else postpone that time.

        Only the supervisor knows whether the request started, and it may have many such answers to send. So
        the call keeps waiting while the supervisor sends anything at all, and a ping makes sure that it does.
        """
        self.read_replies()
        now = monotonic()
        if self._silence[0] != self._received:
            self._silence = self._received, now
            if self.open and self._ping not in self._calls:
                self._send_ping()
                self.read_replies()
        if call.reply is None:
            call.give_up = self._silence[1] + _PING_WAIT
            if call.give_up <= now:
                self.forget(call)
                message = "its deadline passed, and the supervisor has not answered"
                call.fail(Code.TPETIME, Outcome.UNKNOWN, message)

    def close_in_steps(self, *, last_chance: bool = False) -> Generator[tuple[Call, float], None, None]:
        """Close once the supervisor has every request. Each step yields a call to wait for, and a time limit.

        Closing sooner would discard what is still in a buffer. The supervisor reads a connection in order, so
        its answer to a ping confirms all that came before. If it is slow, a thread takes the wait over.
        """
        last_chance = last_chance or exiting.has_begun()
        self.read_replies()
        self._end_streams()
        ping, received = Call.for_supervisor(headers.LAST_PING_FIELDS), -1
        unconfirmed = self.oldest() is not None and self.send(ping, False)
        try:
            while unconfirmed and ping.reply is None and received != self._received:
                received = self._received
                yield ping, monotonic() + (CLOSE_LIMIT if last_chance else _CLOSE_WAIT)
        finally:
            if unconfirmed and ping.reply is None:
                if last_chance:
                    self.close(Code.TPESYSTEM, _UNCONFIRMED)
                else:
                    self._close_in_background()
            self.close(Code.TPEBADDESC, _CLOSED)

    def close_when_received(self, *, last_chance: bool = False) -> None:
        """Run `close_in_steps`, and do its waiting in this thread."""
        with contextlib.closing(self.close_in_steps(last_chance=last_chance)) as steps:
            for ping, until in steps:
                self.read_replies()
                while ping.reply is None and monotonic() < until:
                    events = select.POLLIN | select.POLLOUT * self.unwritten
                    Waiter(*self.link.fds, events=events).wait(until - monotonic())
                    self.write()
                    self.read_replies()

    def _close_in_background(self) -> None:
        """Give the link to a thread, with copies of the calls, so that it can warn of those that fail."""
        successor: Connection = copy.copy(self)
        uncollected = Uncollected()
        successor._on_link_change, successor._calls = lambda old, new: None, {}
        self.open = False
        self._on_link_change(self.link, None)
        for call in self.in_flight():
            successor._calls[call.id] = duplicate = copy.copy(call)
            duplicate.listeners, duplicate.uncollected = (), call.uncollected and uncollected

        def finish() -> None:
            successor.close_when_received(last_chance=True)
            uncollected.warn()

        exiting.finish_before_exit(finish)

    def close(self, code: Code, message: str) -> None:
        if self.open:
            self.open = False
            self._on_link_change(self.link, None)
            self.link.close()
        self.may_hold, self.held = 0, []
        while self._calls:
            if (call := self._calls.popitem()[1]) and call.reply is None:
                call.fail(code, Outcome.UNKNOWN, message)

    def _take(self, header: Header, payload: Payload) -> None:
        number = header["id"]
        call = self._calls.get(number)
        if "count" in header:
            if isinstance(call, StreamCall):
                call.add_items(header, payload)
            return
        if call:
            if not header["ok"] and self._send_elsewhere(call, header):
                return
            call.finish(header, payload)
            if not header["ok"]:
                self._cancel_if_items_dropped(call, header)
        elif "dropped" in header:
            self.close(Code.TPELIMIT, header["message"])
        self._calls.pop(number, None)
        if number is not None:
            self._answered.append(number)
        if self._large:
            self._release(number)

    def _send_elsewhere(self, call: Call, failure: Header) -> bool:
        """If a stopping machine has refused the call, send it to the next one and return True."""
        is_refused = failure["message"] == SHUTTING_DOWN and failure["outcome"] == Outcome.NOT_RUN
        is_wanted = {"dropped", "cancel"}.isdisjoint(call.notes)
        is_in_time = monotonic() < call.header.get("deadline", math.inf)
        if not (is_refused and is_wanted and is_in_time and self._connector.has_several):
            return False
        if not self._is_former(call.id):
            self._connector.move_on()
            try:
                successor = Reconnection(self._connector, None)
            except (OSError, RuntimeError):
                return False
            held = {it[0] if type(it) is tuple else cast(Header, it)["id"] for it in self.held}
            self._former[self._current] = {it for it in self._calls.keys() - held if not self._is_former(it)}
            self.may_hold, self.held, self._answered, self._lost_at = 0, [], [], monotonic()
            for waiting in filter(None, map(self._calls.get, held)):
                waiting.sent_at = self._lost_at
            self._change_link(successor)
        self._send_anew(call)
        return True

    def _send_anew(self, call: Call) -> None:
        for ids in self._former.values():
            ids.discard(call.id)
        call.sent_at = monotonic()
        for message in messages_to_repeat(call, self._adapt_header(call, False), was_sent=False):
            self._send_header(*message)

    def _is_former(self, number: int) -> bool:
        return any(number in ids for ids in self._former.values())

    def _close_former(self, links: list[ClientLink]) -> None:
        for link in links:
            ids = self._former.pop(link)
            self._change_link(self._current)
            link.close()
            for number in sorted(ids & self._calls.keys()):
                if (call := self._calls.get(number)) is None:
                    self._calls.pop(number, None)
                elif call.follows_client:
                    self._send_anew(call)
                else:
                    self._fail(call, lost())

    def _calls_here(self) -> list[Call]:
        return [call for call in self.in_flight() if not self._is_former(call.id)]

    def _take_many(self, replies: list[Any]) -> None:
        for reply in replies:
            if type(reply) is dict:
                self._take(reply, reply["data"])
                continue
            number, waited, took, payload = reply
            if call := self._calls.pop(number, None):
                call.finish({"ok": True, "wait": waited, "time": took}, payload)
            self._answered.append(number)
            if self._large:
                self._release(number)
        if self.open:
            self.may_hold += len(replies)
        if len(self._answered) >= _CONFIRM_BATCHES_EVERY:
            self._confirm()

    def _confirm(self) -> None:
        """Tell the supervisor which answers have come, so that it and the servers can forget them."""
        answered, self._answered = self._answered, []
        if self._session is not None and self.open:
            self._send_header(headers.make_confirmation("got", answered))

    def _keep_large(self, call: Call) -> None:
        if self._session is not None and self._large_bytes < MAX_KEPT:
            self._large[call.id] = len(call.payload)
            self._large_bytes += len(call.payload)
        elif self._lost_at != math.inf:
            del self._calls[call.id]
            call.fail(Code.TPELIMIT, Outcome.NOT_RUN, _TOO_MUCH)
        else:
            call.notes += ("dropped",)
            call.payload = NIL
            call.header.pop("data", None)

    def _release(self, number: int) -> None:
        self._large_bytes -= self._large.pop(number, 0)

    def _fail(self, call: Call, error: CallError) -> None:
        del self._calls[call.id]
        self._release(call.id)
        call.fail(error.code, error.outcome, error.message)

    def _on_loss(self) -> None:
        """Wait for the next supervisor, if there is a call that it could be asked about."""
        self.may_hold, self.held, self._answered = 0, [], []
        for call in self._calls_here():
            if not call.can_resume:
                self._fail(call, lost())
        if self._session is not None and self.oldest():
            with contextlib.suppress(OSError, RuntimeError):
                self._change_link(Reconnection(self._connector, self._session))
                self._lost_at = monotonic()
                return
        self.close(Code.TPESYSTEM, LOST)

    def _resume(self, joined: Joined | CallError) -> None:
        """Send the calls in flight again, in their order, or else fail those that cannot go on."""
        lost_at, self._lost_at, self.held = self._lost_at, math.inf, []
        for number in [number for number, call in self._calls.items() if call is None]:
            del self._calls[number]
            self._release(number)
        is_new = isinstance(joined, Joined) and not joined.resumed and self._connector.has_several
        for call in self._calls_here():
            if is_new and call.follows_client:
                call.sent_at = lost_at
            if error := why_ended(call, joined, was_sent=call.sent_at < lost_at):
                self._fail(call, error)
        if isinstance(joined, CallError):
            self.close(Code.TPESYSTEM, LOST)
            return
        self._session, self._silence = joined.session, (-1, 0.0)
        with contextlib.suppress(OSError):  # the next read finds that this link is lost too
            self._change_link(joined.link)
            for call in self._calls_here():
                header, was_sent = self._adapt_header(call, False), call.sent_at < lost_at
                for message in messages_to_repeat(call, header, was_sent=was_sent):
                    self.link.send(*message)
            if joined.resumed:
                self.link.send(headers.make_confirmation("got", [], rest=True), NIL)

    def _change_link(self, link: ClientLink) -> None:
        old, replaced, self._current = self.link, self._current, link
        self.link = Overlap(link, self._former) if self._former else link
        self._on_link_change(old, self.link)
        if replaced is not link and replaced not in self._former:
            replaced.close()

    def _end_streams(self) -> None:
        for call in self.in_flight():
            if isinstance(call, StreamCall):
                self.send_control("cancel", call)
                self.forget(call)
                if call.reply is None:
                    call.fail(Code.TPEBADDESC, Outcome.UNKNOWN, _CLOSED)

    def _cancel_if_items_dropped(self, call: Call, failure: Header) -> None:
        """The supervisor may replace a message of unread items with TPELIMIT, and the stream then runs on."""
        if isinstance(call, StreamCall) and failure["code"] == Code.TPELIMIT:
            self.send_control("cancel", call)
            if self.open:
                self._send_ping()  # messages are expected until its answer, which follows the stream's last

    def _send_ping(self) -> None:
        ping = Call.ping()
        self._ping, self._calls[ping.id] = ping.id, None
        self._send_header(ping.header)

    def _send_header(self, header: Header, payload: Payload = NIL) -> None:
        if self.held:
            self.flush()
        self.wakeup_armed = False
        try:
            if self.open:
                self.link.send(header, payload)
        except BaseException as error:
            self._after_failed_write(error)

    def _adapt_header(self, call: Call, blocking: bool) -> Header:
        """Return the header as it must be sent from inside a server, or to another host."""
        header = call.header
        if not self.link.local and "deadline" in header:
            header = headers.with_timeout(header, monotonic())
        if self._origin:
            if blocking and serving.get() is not None:
                call.notes += ("wait",)
            header = headers.with_origin(header, self._origin, "wait" in call.notes)
        return header

    def _after_failed_write(self, error: BaseException) -> None:
        """Part of a message may have gone, so the link cannot be used again."""
        if not isinstance(error, OSError):
            self.close(Code.TPESYSTEM, _INTERRUPTED)
            raise error
        link = self._current
        self.read_replies()
        if self.open and self._current is link:
            self._on_loss()
