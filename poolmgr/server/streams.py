"""Where a generator's items go: to a stream's reader as they come, or into the list that a `call` gets."""

import queue
import threading
from collections import deque
from time import monotonic, sleep

from poolmgr.server.link import SharedLink
from poolmgr.server.replies import oversized
from poolmgr.wire.codec import MAX_PAYLOAD, NIL, Payload
from poolmgr.wire.headers import make_end, make_items, make_reply
from poolmgr.wire.transport import Message

_HOLD = 0.002  # seconds for which an item waits for others to share its message
_MAX_MESSAGE = 2**20  # bytes of items in one message, unless one item is larger
_MAX_UNREAD = 4 * 2**20  # bytes that the reader has not taken, at which the generator is paused
_ARRAY_PREFIX = 5


def _array(items: list[Payload]) -> bytes:
    """Join encoded items into one msgpack array."""
    return b"".join([b"\xdd", len(items).to_bytes(4), *items])


class ItemList:
    is_full = False

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._items: list[Payload] = []
        self._size = _ARRAY_PREFIX

    def add(self, item: Payload, now: float) -> None:
        self._size += len(item)
        if self._size > MAX_PAYLOAD:
            raise oversized("list of items so far", self._size)
        self._items.append(item)

    def flush(self) -> None:
        """A list is sent only when it is complete."""

    def last_reply(self) -> Message:
        return make_reply(self._attempt), _array(self._items)


class ItemStream:
    """Sends items in groups, and counts those that the reader has yet to take."""

    def __init__(self, attempt: int, window: int, link: SharedLink, flusher: "Flusher") -> None:
        self.is_full = False  # the generator must pause
        self._attempt, self._window, self._link, self._flusher = attempt, window, link, flusher
        self._lock = threading.Lock()
        self._held: list[Payload] = []
        self._unread: deque[int] = deque()  # the size of each item
        self._held_size = self._unread_size = 0
        self._sent_at = 0.0
        self._flush_due = False

    def add(self, item: Payload, now: float) -> None:
        size = len(item)
        if size + _ARRAY_PREFIX > MAX_PAYLOAD:
            raise oversized("item", size + _ARRAY_PREFIX)
        with self._lock:
            if self._held_size + size > _MAX_MESSAGE:
                self._send_held()
            self._held.append(item)
            self._unread.append(size)
            self._held_size += size
            self._unread_size += size
            self._update_is_full()
            # Half a window goes at once, so that the reader works while the generator makes the other half.
            if self.is_full or now - self._sent_at >= _HOLD or 2 * len(self._held) >= self._window:
                self._send_held()
            elif not self._flush_due:
                self._flush_due = True
                self._flusher.flush_at(now + _HOLD, self)

    def note_taken(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._unread_size -= self._unread.popleft()
            self._update_is_full()

    def flush(self) -> None:
        with self._lock:
            self._flush_due = False
            self._send_held()

    def last_reply(self) -> Message:
        return make_end(self._attempt), NIL

    def _update_is_full(self) -> None:
        self.is_full = len(self._unread) >= self._window or self._unread_size >= _MAX_UNREAD

    def _send_held(self) -> None:
        if self._held:
            self._link.send(make_items(self._attempt, len(self._held)), _array(self._held))
            self._held, self._held_size, self._sent_at = [], 0, monotonic()


class Flusher:
    """Sends the items that streams hold back. It has a thread, since a generator may block after any item."""

    def __init__(self, link: SharedLink) -> None:
        self._link = link
        self._due: queue.SimpleQueue[tuple[float, ItemStream]] = queue.SimpleQueue()
        self._unstarted = threading.Lock()

    def flush_at(self, when: float, stream: ItemStream) -> None:
        self._due.put((when, stream))
        if self._unstarted.acquire(blocking=False):
            self._link.start_thread("poolmgr-streams", self._run)

    def _run(self) -> None:
        while True:
            when, stream = self._due.get()
            if (remaining := when - monotonic()) > 0:
                sleep(remaining)
            stream.flush()
