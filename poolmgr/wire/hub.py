"""The supervisor's end of the transport: one ROUTER socket for every client and server."""

import os
import socket
from collections import deque
from collections.abc import Callable
from enum import Enum

import zmq

from poolmgr.wire.frames import EVENTS, MORE, NOBLOCK, READABLE, header_packer, option, recv, send
from poolmgr.wire.keys import Keys
from poolmgr.wire.messages import MAX_INLINE, MAX_PAYLOAD, NIL, Header, Malformed, Payload, decode_header

# A routing id, and after it any envelope that a REQ socket or a proxy has added.
Peer = bytes | tuple[bytes, ...]

_BATCH = 256  # messages in one go, before timers and commands have their turn
_LINGER_MS = 2000
_MAX_FRAME = 4 * MAX_PAYLOAD  # libzmq hangs up on a larger frame; a smaller one can be given an error
_MAX_ENVELOPE = 8
_BUFFERED = 256  # messages that libzmq holds for one peer, each way


class Sent(Enum):
    YES = "yes"
    FULL = "full"  # the peer is not reading
    GONE = "gone"


def identity(peer: Peer) -> bytes:
    return peer if isinstance(peer, bytes) else peer[0]


class Hub:
    def __init__(self) -> None:
        self.context = zmq.Context()
        router = self._socket = self.context.socket(zmq.ROUTER)
        router.router_mandatory = 1
        router.maxmsgsize = _MAX_FRAME
        router.sndhwm = router.rcvhwm = _BUFFERED
        router.linger = _LINGER_MS
        self._pack = header_packer()
        self._leaving: dict[bytes, deque[tuple[zmq.MessageTracker, int]]] = {}
        self._endpoints: dict[str, str] = {}
        self.fd = option(router, zmq.FD)
        self.armed = (
            False  # whether `fd` would signal a new message: any use of the socket can spend its edge
        )

    def listen(self, address: str, listener: socket.socket, keys: Keys | None = None) -> None:
        """Accept peers on a copy of a listening socket. libzmq then neither creates nor deletes a file."""
        router, self.armed = self._socket, False
        listener.setblocking(False)
        router.use_fd = os.dup(listener.fileno())
        if keys is not None and keys.secret is not None:
            router.curve_secretkey = keys.secret
        router.curve_server = keys is not None  # each listener keeps the options that it was bound with
        router.bind(address)
        self._endpoints[address] = router.get_string(zmq.LAST_ENDPOINT)

    def unlisten(self, address: str) -> None:
        """Its connections are closed too."""
        self.armed = False
        self._socket.unbind(self._endpoints.pop(address))

    def drain(
        self, handle: Callable[[Peer, Header, Payload], None], reject: Callable[[Peer, Malformed], None]
    ) -> None:
        """Pass on the messages that have arrived, or a batch of them."""
        router = self._socket
        self.armed = False
        for _ in range(_BATCH):
            if not option(router, EVENTS) & READABLE:
                self.armed = True
                return
            peer: Peer = recv(router, NOBLOCK)
            frame = recv(router, NOBLOCK, False)
            payload = None
            try:
                if frame.more:
                    peer, frames = self._unwrap(peer, frame)
                    if len(frames) > 2:
                        raise Malformed("a message is a header and at most one more frame")
                    frame, payload = frames[0], _payload(frames[1]) if frames[1:] else None
                header = decode_header(frame.buffer)
                if payload is None:
                    payload = header.get("data", NIL)
                    if type(payload) is not bytes:
                        raise Malformed("'data' must be binary: the msgpack encoding of your data")
            except Malformed as error:
                reject(peer, error)
            else:
                handle(peer, header, payload)

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> Sent:
        """`inline` is for a peer that accepts a small payload inside the header."""
        router, self.armed = self._socket, False
        try:
            if isinstance(peer, bytes):
                send(router, peer, NOBLOCK | MORE)
            else:
                for frame in peer:
                    send(router, frame, NOBLOCK | MORE)
            if inline and len(payload) <= MAX_INLINE:
                header["data"] = payload
                send(router, self._pack(header), NOBLOCK)
            else:
                send(router, self._pack(header), NOBLOCK | MORE)
                if len(payload) <= MAX_INLINE:
                    send(router, payload, NOBLOCK)
                else:
                    tracker = send(router, payload, NOBLOCK, False, True)
                    self._leaving.setdefault(identity(peer), deque()).append((tracker, len(payload)))
        except zmq.Again:
            return Sent.FULL
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return Sent.GONE
        return Sent.YES

    def unsent(self, name: bytes) -> int:
        """The bytes of large payloads that libzmq holds for a peer. Its own limit counts only messages."""
        leaving = self._leaving.get(name)
        if leaving is None:
            return 0
        while leaving and leaving[0][0].done:
            leaving.popleft()
        if not leaving:
            del self._leaving[name]
        return sum(size for _, size in leaving)

    def tidy(self) -> None:
        for name in list(self._leaving):
            self.unsent(name)

    def close(self) -> None:
        """Waits a moment for the last replies to leave."""
        self.context.destroy()

    def _unwrap(self, peer: Peer, first: zmq.Frame) -> tuple[Peer, list[zmq.Frame]]:
        """Read the rest of a message, and move its envelope, which ends with an empty frame, to the peer."""
        frames, frame = [first], first
        while frame.more:
            frame = recv(self._socket, NOBLOCK, False)
            if len(frames) <= _MAX_ENVELOPE + 3:
                frames.append(frame)
        for index, frame in enumerate(frames[:-1]):
            if len(frame) > 255:
                break
            if not len(frame):
                envelope = [frame.bytes for frame in frames[: index + 1]]
                return (identity(peer), *envelope), frames[index + 1 :]
        return peer, frames


def _payload(frame: zmq.Frame) -> Payload:
    """A small frame shares libzmq's read buffer, and would keep all of it alive while it waits."""
    return frame.bytes if len(frame) <= MAX_INLINE else frame.buffer
