"""The supervisor's end: one ROUTER socket for every client and server."""

import os
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic

import zmq

from poolmgr.wire.keys import Keys
from poolmgr.wire.messages import (
    MAX_INLINE,
    MAX_PAYLOAD,
    NIL,
    Header,
    Malformed,
    Payload,
    decode_header,
    header_packer,
)
from poolmgr.wire.transport import BUFFERED, LINGER, LULL, SPURT, Message, Peer, Unsent, identity
from poolmgr.wire.zeromq.frames import MORE, NOBLOCK, RCVMORE, READABLE, option, poll, recv, send

_BATCH = 256  # messages in one go, before timers and commands have their turn
_MAX_FRAME = 4 * MAX_PAYLOAD  # libzmq hangs up on a larger frame; a smaller one can be given an error
_MAX_ENVELOPE = 8


class ZmqHub:
    handle: Callable[[Peer, Header, Payload, float], None]
    reject: Callable[[Peer, Malformed], None]

    def __init__(self, rest: int) -> None:
        """`rest` is readable when the rest of the loop has work."""
        self.context = zmq.Context()
        router = self._socket = self.context.socket(zmq.ROUTER)
        router.router_mandatory = 1
        router.maxmsgsize = _MAX_FRAME
        router.sndhwm = router.rcvhwm = BUFFERED
        router.linger = int(LINGER * 1000)
        router.rcvtimeo = int(LULL * 1000)
        self._pack = header_packer()
        self._leaving: dict[bytes, deque[tuple[zmq.MessageTracker, int]]] = {}
        self._endpoints: dict[str, str] = {}
        self.accepting: dict[str, int] = {}  # libzmq's descriptor for each address
        self._message = [(router, READABLE)]
        self._anything = [(router, READABLE), (rest, READABLE)]
        self.fd = router.fileno()  # it signals a message only if `drain` was the last use of the socket

    def listen_locally(self, path: str, listener: socket.socket) -> list[str]:
        self.listen(f"ipc://{path}", listener)
        return [path]

    def listen(self, address: str, listener: socket.socket, keys: Keys | None = None) -> None:
        """Accept peers on a copy of a listening socket. libzmq then neither creates nor deletes a file."""
        router = self._socket
        listener.setblocking(False)
        router.use_fd = self.accepting[address] = os.dup(listener.fileno())
        if keys is not None and keys.secret is not None:
            router.curve_secretkey = keys.secret
        router.curve_server = keys is not None  # each listener keeps the options that it was bound with
        router.bind(address)
        self._endpoints[address] = router.get_string(zmq.LAST_ENDPOINT)

    def unlisten(self, address: str) -> None:
        """Its connections are closed too."""
        del self.accepting[address]
        self._socket.unbind(self._endpoints.pop(address))

    def pump(self, seconds: float) -> bool:
        if seconds > 0 and poll(self._anything, int(seconds * 1000) + 1) == self._message:
            self._take(monotonic() + min(SPURT, seconds - LULL))
            return False
        self.drain()
        return True

    def drain(self) -> bool:
        """Pass on the messages that have arrived, or a batch of them. False if there was none."""
        for count in range(_BATCH):
            if not poll(self._message, 0):
                return count > 0
            self._take(0.0)
        return True

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> Unsent | None:
        router = self._socket
        try:
            if type(peer) is bytes:
                send(router, peer, MORE)
            else:
                for frame in peer:
                    send(router, frame, MORE)
            if inline and len(payload) <= MAX_INLINE:
                header["data"] = payload
                send(router, self._pack(header), NOBLOCK)
            else:
                send(router, self._pack(header), MORE)
                if len(payload) <= MAX_INLINE:
                    send(router, payload, NOBLOCK)
                else:
                    tracker = send(router, payload, NOBLOCK, False, True)
                    self._leaving.setdefault(identity(peer), deque()).append((tracker, len(payload)))
        except zmq.Again:
            return Unsent.FULL
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return Unsent.GONE
        return None

    def send_together(self, peer: Peer, messages: list[Message]) -> bool:
        return False  # libzmq's thread joins what is sent in quick succession

    def unsent(self, name: bytes) -> int:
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
        self.context.destroy()

    def _take(self, until: float) -> None:
        """One message, and more until then. Waiting in `recv` is much cheaper than in `poll`."""
        router, handle = self._socket, self.handle
        while True:
            try:
                peer: Peer = recv(router)
            except zmq.Again:
                return
            frame: Payload = recv(router)
            now, payload = monotonic(), None
            try:
                if option(router, RCVMORE):
                    peer, (frame, *rest) = self._unwrap(peer, frame)
                    if len(rest) > 1:
                        raise Malformed("a message is a header and at most one more frame")
                    payload = rest[0] if rest else None
                header = decode_header(frame)
                if payload is None:
                    payload = header.get("data", NIL)
                    if type(payload) is not bytes:
                        raise Malformed("'data' must be binary: the msgpack encoding of your data")
            except Malformed as error:
                self.reject(peer, error)
            else:
                handle(peer, header, payload, now)
            if now >= until:
                return

    def _unwrap(self, peer: Peer, first: Payload) -> tuple[Peer, list[Payload]]:
        """Read the rest of a message, and move its envelope, which ends with an empty frame, to the peer."""
        frames, more = [first], True
        while more:
            frame = recv(self._socket, NOBLOCK, False)
            more = frame.more
            if len(frames) <= _MAX_ENVELOPE + 3:
                frames.append(_payload(frame))
        for index, frame in enumerate(frames[:-1]):
            if len(frame) > 255:
                break
            if not frame:
                return (identity(peer), *map(bytes, frames[: index + 1])), frames[index + 1 :]
        return peer, frames


def _payload(frame: zmq.Frame) -> Payload:
    """A small frame shares libzmq's read buffer, and would keep all of it alive while it waits."""
    return frame.bytes if len(frame) <= MAX_INLINE else frame.buffer
