"""An ordered exchange of messages between two bridges, over a network that may lose, delay or repeat frames.

It never sends a frame again. A gap or a long silence breaks it for good, and its owner then ends its calls.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from poolmgr.wire.codec import MAX_PAYLOAD, Header, Payload

KEEPALIVE = 0.5  # seconds after which a quiet channel sends an empty frame, so that a lost last one shows
WINDOW = 2**22  # bytes that may be on their way, since NATS drops a reader that falls far behind
_FRAME_SIZE = 200  # about what a frame takes beside its piece


class Broken(Exception):
    """A frame was lost, or makes no sense."""


class Frame(NamedTuple):
    serial: int
    taken: int  # how many bytes the sender has received
    header: Any  # the message's, in its last frame; else None
    piece: Payload


class Channel:
    def __init__(self, now: float) -> None:
        self.heard_at = self._spoke_at = now
        self._outbox: deque[tuple[Header, memoryview, float]] = deque()
        self._pieces: list[Payload] = []
        self._frames_out = self._frames_in = self._piece_bytes = 0
        self._bytes_out = self._bytes_in = self._taken = self._reported = 0

    def send(self, header: Header, payload: Payload, now: float) -> None:
        """A header's `left` is in seconds, and is reduced by the time for which the message waits here."""
        self._outbox.append((header, memoryview(payload), now))

    def unsent(self) -> list[Header]:
        """Return the messages that the other end cannot have, since their last frames have not left."""
        return [header for header, _, _ in self._outbox]

    def frames(self, max_piece: int, now: float) -> Iterator[Frame]:
        """Give the frames that may leave now, each with up to `max_piece` bytes of payload."""
        while self._outbox and self._bytes_out - self._taken < WINDOW:
            header, rest, since = self._outbox.popleft()
            if len(rest) > max_piece:
                self._outbox.appendleft((header, rest[max_piece:], since))
            elif now > since and "left" in header:
                header["left"] = max(0.0, header["left"] - (now - since))
            yield self._frame(header if len(rest) <= max_piece else None, rest[:max_piece], now)
        if now >= self._spoke_at + KEEPALIVE or self._bytes_in - self._reported > WINDOW // 4:
            yield self._frame(None, b"", now)

    def receive(self, frame: Frame, now: float) -> tuple[Header, Payload] | None:
        """Return the message that a frame completes, if any. Raises Broken."""
        if frame.serial < self._frames_in:
            return None
        self._piece_bytes += len(frame.piece)
        if frame.serial > self._frames_in or self._piece_bytes > MAX_PAYLOAD:
            raise Broken
        self._frames_in, self._taken, self.heard_at = frame.serial + 1, frame.taken, now
        self._bytes_in += len(frame.piece) + _FRAME_SIZE
        if frame.piece:
            self._pieces.append(frame.piece)
        if frame.header is None:
            return None
        payload, self._pieces, self._piece_bytes = b"".join(self._pieces), [], 0
        return frame.header, payload

    def _frame(self, header: Header | None, piece: Payload, now: float) -> Frame:
        self._frames_out, self._spoke_at, self._reported = self._frames_out + 1, now, self._bytes_in
        self._bytes_out += len(piece) + _FRAME_SIZE
        return Frame(self._frames_out - 1, self._bytes_in, header, piece)
