"""Replies on their way to clients, and the limit on the memory that they take.

- Every byte held for a client counts, whether it waits here or in the transport.
- Clients that have stopped reading share MAXREPLYBYTES. Clients that are only slow share four times that.
- Above its limit, the largest holder loses replies. First its newest replies become short errors. Then
  one message says that all were dropped. If the transport still holds too much, the client is disconnected.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from poolmgr.core.shell import Reply, ReplyTransport, Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import Failure
from poolmgr.errors import Code, Outcome

SHUTDOWN_PATIENCE = 30.0  # seconds for which a shutdown waits on a client that reads nothing
STALLED = 0.5  # seconds without reading, after which a client counts as stopped
SLOW_FACTOR = 4
OVERHEAD = 512  # bytes that a waiting reply takes beside its payload
MIN_DISCONNECT = 2**20  # nobody is disconnected while the transport holds less than this in all
MIN_IN_TRANSIT = 2**28  # large replies pass while less than this is on its way, however low the limit

_SOON, _LATER = 0.002, 0.1  # seconds between checks of a client that reads, and of one that has stopped
_MIN_WINDOW, _MAX_WINDOW = 2**17, 2**23
_LEAST_WAIT = 2.0  # seconds that clients get to read, even after `shutdown -w 0`
_PER_CHECK = 1000  # replies passed on in one go


@dataclass(eq=False)
class _Group:
    """The clients that share one limit."""

    factor: int
    bytes: int = 0
    unsent: int = 0
    clients: dict["_Client", None] = field(default_factory=dict)


@dataclass(eq=False)
class _Client:
    name: bytes
    group: _Group
    checked_at: float
    measured_at: float
    idle: float = 0.0  # seconds since it last read
    progress: object = None
    bytes: int = 0  # all that is held for it
    unsent: int = 0  # the part of that which is in the transport
    over_limit: bool = False
    waiting: deque[Reply] = field(default_factory=deque)
    large: deque[Reply] = field(default_factory=deque)  # the waiting replies that an error would shorten


class ReplyBuffer:
    def __init__(self, transport: ReplyTransport, shell: Shell, timers: Timers, limit: int) -> None:
        self._transport = transport
        self._shell = shell
        self._timers = timers
        self._slow, self._stopped = _Group(SLOW_FACTOR), _Group(1)
        self._closing_since = math.inf
        self.limit = limit
        self.clients: dict[bytes, _Client] = {}  # those for which anything is held
        self.shed = 0

    @property
    def held_bytes(self) -> int:
        return self._slow.bytes + self._stopped.bytes

    def send(self, name: bytes, reply: Reply, now: float) -> None:
        """Pass a reply on, or hold it behind those that are waiting for the same client."""
        if (
            now > self._closing_since + SHUTDOWN_PATIENCE
        ):  # only refusals come so late, and they may never end
            return
        client = self.note_unsent(name, now)
        if self._is_over(client.group):  # before the new reply counts, so that any one reply can pass
            self._measure(client)
            self._enforce(client.group)
            client = self.note_unsent(name, now)  # it may have been disconnected
            if reply.size > _MIN_WINDOW and client.group.bytes > max(
                SLOW_FACTOR * self.limit, MIN_IN_TRANSIT
            ):
                reply = self._transport.error_for(reply, self.failure(Outcome.FAILED))
                self._record_shedding(1)
        self._hold(client, reply)
        if reply.size > _MIN_WINDOW or now > client.measured_at + _SOON:  # a busy loop fires timers late
            client.measured_at = now
            self._measure(client)
        self._pass_on(client)

    def may_send_directly(self, name: bytes, size: int) -> bool:
        """Return whether a client keeps up, so that some bytes may skip this buffer. If so, count them."""
        client = self.clients.get(name)
        if client is None:
            return True
        if client.waiting or client.unsent + size > _MIN_WINDOW:
            return False
        self._charge(client, unsent=size)
        return True

    def note_unsent(self, name: bytes, now: float) -> _Client:
        """Start watching a client for which the transport may hold unread bytes."""
        client = self.clients.get(name)
        if client is None:
            client = self.clients[name] = _Client(name, self._slow, now, now)
            self._slow.clients[client] = None
            self._timers.set(client, now + _SOON, self._check)
        return client

    def is_over_limit(self, name: bytes) -> bool:
        """Return whether a client has lost replies and has not yet caught up."""
        return name in self.clients and self.clients[name].over_limit

    def failure(self, outcome: Outcome) -> Failure:
        message = f"MAXREPLYBYTES={self.limit} is used up by replies that have not been read"
        return Failure(Code.TPELIMIT, outcome, message)

    def finish(self, clock: Callable[[], float], deadline: Callable[[], float]) -> Iterator[None]:
        """End a shutdown: wait until each client has its replies or has stopped, or until the deadline."""
        self._transport.find_unsent()
        began = self._closing_since = clock()
        for client in self.clients.values():
            client.idle = min(client.idle, STALLED)
        for client in list(self.clients.values()):
            while self.clients.get(client.name) is client:
                if clock() >= max(deadline(), began + _LEAST_WAIT):
                    self._abandon(client, "the wait of `shutdown -w` is over")
                else:
                    yield

    def _check(self, client: _Client, now: float) -> None:
        progress = client.progress
        self._measure(client)
        if self._pass_on(client) or client.progress != progress:
            client.idle = 0.0
        else:  # a pause of the supervisor's own is not held against the client
            client.idle += min(now - client.checked_at, 2 * _LATER)
        client.checked_at = now
        if not client.bytes:
            self._remove(client)
        elif client.idle >= SHUTDOWN_PATIENCE and now >= self._closing_since:
            self._abandon(client, f"it has read nothing for {SHUTDOWN_PATIENCE:g} s")
        else:
            self._timers.set(client, now + min(_LATER, max(_SOON, client.idle / 4)), self._check)
            self._join(client, self._stopped if client.idle >= STALLED else self._slow)
            if client.group is self._stopped and self._is_over(self._stopped):
                self._enforce(self._stopped)

    def _pass_on(self, client: _Client) -> bool:
        """Pass on one window of bytes, since the transport cannot give any back. Return whether any went."""
        window, count = min(_MAX_WINDOW, max(_MIN_WINDOW, self.limit // 16)), 0
        while client.waiting and client.unsent < window and count < _PER_CHECK:
            reply = client.waiting[0]
            if not self._transport.deliver(reply):
                break
            client.waiting.popleft()
            if client.large and client.large[0] is reply:
                client.large.popleft()
            size = OVERHEAD + reply.size
            self._charge(client, waiting=-size, unsent=size)  # an estimate, until the next measurement
            count += 1
        if not client.waiting:
            client.over_limit = False
        return count > 0

    def _measure(self, client: _Client) -> None:
        unsent, client.progress = self._transport.unsent(client.name)
        self._charge(client, unsent=unsent - client.unsent)

    def _hold(self, client: _Client, reply: Reply) -> None:
        client.waiting.append(reply)
        if reply.size > OVERHEAD:
            client.large.append(reply)
        self._charge(client, waiting=OVERHEAD + reply.size)

    def _charge(self, client: _Client, *, waiting: int = 0, unsent: int = 0) -> None:
        client.bytes += waiting + unsent
        client.unsent += unsent
        client.group.bytes += waiting + unsent
        client.group.unsent += unsent

    def _is_over(self, group: _Group) -> bool:
        return group.bytes > group.factor * self.limit

    def _enforce(self, group: _Group) -> None:
        largest = [(-client.bytes, client.name, client) for client in group.clients]
        heapq.heapify(largest)
        while largest and self._is_over(group):
            if group is self._slow and group.bytes - group.unsent <= self.limit:
                return  # the rest is in the transport, and is being read
            client = heapq.heappop(largest)[2]
            if self._shed_from(client):
                heapq.heappush(largest, (-client.bytes, client.name, client))
            elif group is self._stopped and group.unsent > MIN_DISCONNECT:
                self._transport.disconnect(client.name)
                self._remove(client)
                self._record_shedding(1, "it was disconnected")

    def _shed_from(self, client: _Client) -> bool:
        """Free some of what waits here for a client. Return False if nothing is left to free."""
        if client.large:
            reply, count = client.large.pop(), 1
            error = self._transport.error_for(reply, self.failure(Outcome.FAILED))
            self._charge(client, waiting=error.size - reply.size)
            reply.message, reply.size = error.message, error.size
        elif (count := len(client.waiting)) > 1:
            notice = self._transport.dropped_notice(client.waiting[-1], self.failure(Outcome.UNKNOWN))
            client.waiting.clear()
            self._charge(client, waiting=client.unsent - client.bytes)
            self._hold(client, notice)
        else:
            return False
        client.over_limit = True
        self._record_shedding(count)
        return True

    def _record_shedding(self, count: int, action: str = "replies were dropped") -> None:
        self.shed += count
        message = f"a client is not reading, and MAXREPLYBYTES={self.limit} is used up: {action}"
        self._shell.log("warning", "reply_shed", message)

    def _abandon(self, client: _Client, reason: str) -> None:
        message = f"the shutdown gave up on a client with {client.bytes} bytes of replies unread: {reason}"
        self._shell.log("warning", "client_abandoned", message)
        self._transport.disconnect(client.name)
        self._remove(client)

    def _join(self, client: _Client, group: _Group) -> None:
        if group is not client.group:
            waiting, unsent = client.bytes - client.unsent, client.unsent
            self._leave_group(client)
            client.group, group.clients[client] = group, None
            self._charge(client, waiting=waiting, unsent=unsent)

    def _leave_group(self, client: _Client) -> None:
        self._charge(client, waiting=client.unsent - client.bytes, unsent=-client.unsent)
        del client.group.clients[client]

    def _remove(self, client: _Client) -> None:
        self._leave_group(client)
        self._timers.clear(client)
        del self.clients[client.name]
