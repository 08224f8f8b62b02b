"""Simulated clients that read their replies at will, on the far side of the core's `ReplyBuffer`."""

from collections import defaultdict, deque

from poolmgr.core.dispatch.replies import MIN_DISCONNECT, OVERHEAD, SLOW_FACTOR, STALLED
from poolmgr.core.shell import Reply

TRANSPORT_MESSAGES = 20


class FakeClients:
    """This is the `ReplyTransport`. A message is a client's name, the reply's number, and what it says."""

    def __init__(self, shell):
        self._shell = shell
        self.in_transport = defaultdict(deque)
        self.expected = defaultdict(deque)  # the numbers of the replies that each client has not had
        self.received = defaultdict(list)
        self.stopped_at = {}
        self.disconnected = []
        self.largest = self.count = 0
        self.last_reply_at = defaultdict(float)

    @property
    def buffer(self):
        return self._shell.parts.replies

    def reply(self, name, size, now):
        self.count += 1
        self.largest, self.last_reply_at[name] = max(self.largest, size), now
        self.expected[name].append(self.count)
        self._shell.domain.send_reply(name, Reply((name, self.count, "ok"), size), now)

    def read(self, name, most=None):
        for _ in range(most or len(self.in_transport[name])):
            (_, number, kind), _ = self.in_transport[name].popleft()
            expected = self.expected[name]
            while kind == "dropped" and expected[0] != number:
                expected.popleft()
            assert expected.popleft() == number, "a reply was lost in silence"
            self.received[name].append(kind)

    def check(self, now):
        """The clients that have not stopped read all that has reached them."""
        for name in self.in_transport.keys() - self.stopped_at.keys():
            self.read(name)
        limit, held = self.buffer.limit, {name: self._held(name) for name in list(self.expected)}
        assert self.buffer.held_bytes >= sum(held.values()), "held bytes are not counted"
        most = (SLOW_FACTOR + 2) * limit + (2 * self.largest + 2**18) * len(held)
        assert sum(held.values()) <= most, "replies take too much memory"
        settled = [
            it for it, at in self.stopped_at.items() if now > max(at, self.last_reply_at[it]) + 2 * STALLED
        ]
        stopped = sum(held.get(name, 0) for name in settled)
        assert stopped <= max(limit, MIN_DISCONNECT + 2**12), "stopped clients hold too much memory"

    def _held(self, name):
        client = self.buffer.clients.get(name)
        return self.unsent(name)[0] + sum(OVERHEAD + it.size for it in (client.waiting if client else ()))

    # The transport.

    def deliver(self, reply):
        name, number, _ = reply.message
        if not self.expected[name] or number < self.expected[name][0]:
            return True  # it is for a connection that has been closed
        queue = self.in_transport[name]
        if len(queue) == TRANSPORT_MESSAGES:
            return False
        queue.append((reply.message, reply.size))
        return True

    def unsent(self, name):
        return sum(size for _, size in self.in_transport[name]), len(self.received[name])

    def find_unsent(self):
        pass

    def disconnect(self, name):
        self.disconnected.append(name)
        self.in_transport[name].clear()
        self.expected[name].clear()

    def error_for(self, reply, failure):
        return Reply((*reply.message[:2], "shed"), 1)

    def dropped_notice(self, last, failure):
        return Reply((*last.message[:2], "dropped"), 1)
