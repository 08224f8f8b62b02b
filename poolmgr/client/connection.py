"""A connection to one supervisor process, with its calls in flight. The session does all the locking."""

import contextlib
import copy
import os
import select
from collections.abc import Callable, Generator
from time import monotonic

from poolmgr.client import exiting
from poolmgr.client.call import Call, Uncollected, serving
from poolmgr.client.stream_call import StreamCall
from poolmgr.errors import Code, Outcome
from poolmgr.wire import headers
from poolmgr.wire.codec import NIL, Header
from poolmgr.wire.transport import ClientLink, Waiter

_CLOSE_WAIT = 1.0  # seconds of silence from the supervisor after which a thread takes over the closing
CLOSE_LIMIT = 20.0  # seconds of silence after which closing gives up
_PING_WAIT = 0.7  # seconds of silence after which a call that is past its deadline is given up

_CLOSED = "its client was closed"
_INTERRUPTED = "the client was interrupted in the middle of a message"
_LOST = "the connection to the supervisor was lost with the call in flight"
_UNCONFIRMED = "its client was closed before the supervisor confirmed that it had arrived"


class Connection:
    def __init__(self, link: ClientLink, on_close: Callable[[], None] = lambda: None) -> None:
        """`on_close` is called just before the link is closed or handed to another thread."""
        self.link = link
        self._on_close = on_close
        self.open = True
        self.wakeup_armed = False  # whether the link's descriptors would signal a new message
        self._calls: dict[int, Call | None] = {}  # None where the reply is no longer wanted
        self._received = 0
        self._silence = -1, 0.0  # a count of messages received, and since when it has not changed
        self._ping = 0  # the id of the last ping that asked whether the supervisor is alive
        # Marks the calls of a domain's own servers, which a shutdown still accepts.
        self._origin = os.environ.get("POOLMGR_CALLER")
        self._adapts_headers = bool(self._origin) or not link.local

    @property
    def unwritten(self) -> bool:
        """Whether sent data is waiting for room in the socket. If so, `write` has to be called."""
        return self.open and bool(self.link.unwritten)

    def send(self, call: Call, blocking: bool) -> bool:
        """Send a call without waiting. Return False, with the call unsent, if the connection is lost."""
        link = self.link
        if self.open and (self._calls or link.buffered) and link.readable():
            self.read_replies(None, True)
        if not self.open:
            return False
        header = self._adapt_header(call.header, blocking) if self._adapts_headers else call.header
        self.wakeup_armed = not self._calls
        self._calls[call.id] = call
        try:
            link.send(header, call.payload)
        except (TypeError, OverflowError):  # the header cannot be encoded, so nothing has been sent
            del self._calls[call.id]
            raise
        except BaseException as error:
            self.forget(call)
            self._close_after_error(error)
            return False
        call.payload = NIL
        return True

    def write(self) -> None:
        if self.open:
            try:
                self.link.write()
            except BaseException as error:
                self._close_after_error(error)

    def send_control(self, op: str, call: Call) -> None:
        """Send a "cancel" or a "wait" for a call, if it is still in flight."""
        if self._calls.get(call.id):
            self._send_header(headers.make_control(op, call.id, self._origin))

    def send_more(self, call: StreamCall, count: int) -> None:
        if self._calls.get(call.id):
            self._send_header(headers.make_taken(call.id, count))

    def read_replies(self, until: Call | None = None, readable: object = False) -> None:
        """Read the replies that have arrived, but stop after the reply to `until`."""
        self.wakeup_armed = False
        try:
            while self.open:
                if not (readable or self.link.readable()):
                    self.wakeup_armed = True
                    return
                readable = False
                if message := self.link.recv_nowait():
                    header, payload = message
                    number = header["id"]
                    self._received += 1
                    call = self._calls.get(number)
                    if "count" in header:
                        if isinstance(call, StreamCall):
                            call.add_items(header["count"], payload)
                        continue
                    if call:
                        call.finish(header, payload)
                        if not header["ok"]:
                            self._cancel_if_items_dropped(call, header)
                    elif "dropped" in header:
                        self.close(Code.TPELIMIT, header["message"])
                    self._calls.pop(number, None)
                    if call is until and call:
                        return
        except ConnectionError:
            self.close(Code.TPESYSTEM, _LOST)
        except BaseException:  # Ctrl-C, with a reply half read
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
        ping, received = Call.ping(), -1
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
        self.open = False
        self._on_close()
        successor, uncollected = Connection(self.link), Uncollected()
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
            self._on_close()
            self.link.close()
        while self._calls:
            if (call := self._calls.popitem()[1]) and call.reply is None:
                call.fail(code, Outcome.UNKNOWN, message)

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

    def _send_header(self, header: Header) -> None:
        self.wakeup_armed = False
        try:
            self.link.send(header, NIL)
        except BaseException as error:
            self._close_after_error(error)

    def _adapt_header(self, header: Header, blocking: bool) -> Header:
        """Return the header as it must be sent from inside a server, or to another host."""
        if not self.link.local and "deadline" in header:
            header = headers.with_timeout(header, monotonic())
        if self._origin:
            header = headers.with_origin(header, self._origin, blocking and serving.get() is not None)
        return header

    def _close_after_error(self, error: BaseException) -> None:
        """Close after a failed write. Part of a message may have gone, so the stream cannot be used again."""
        if not isinstance(error, OSError):
            self.close(Code.TPESYSTEM, _INTERRUPTED)
            raise error
        self.read_replies()
        self.close(Code.TPESYSTEM, _LOST)
