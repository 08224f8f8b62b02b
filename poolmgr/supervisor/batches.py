"""Replies that may leave a moment late, in company.

Under a backlog of quick requests, waking a client for each reply costs more than all else. A reply that has
already waited in a queue, with many others about to follow, loses little by two milliseconds more. If none
follows after all, it leaves when the hub's spurt ends.
"""

from poolmgr.supervisor.outbox import Outbox
from poolmgr.wire.messages import Header, Payload
from poolmgr.wire.transport import Hub, Message, Peer

BACKLOG = 16  # requests that must be waiting
QUICK = 0.0005  # seconds that the request may have run
_AGE = 0.002  # seconds after which the next reply takes the batch with it


class Batches:
    def __init__(self, hub: Hub, outbox: Outbox) -> None:
        self._hub = hub
        self._outbox = outbox
        self._due = 0.0
        self.open: dict[tuple[Peer, bool], list[Message]] = {}

    def add(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        if not self.open:
            self._due = now + _AGE
        self.open.setdefault((peer, inline), []).append((header, payload))
        if now >= self._due:
            self.release(now)

    def release(self, now: float) -> None:
        batches, self.open = self.open, {}
        for (peer, inline), messages in batches.items():
            if peer in self._outbox.held or not self._hub.reply_together(peer, messages):
                for header, payload in messages:
                    self._outbox.send(peer, header, payload, inline, now)
