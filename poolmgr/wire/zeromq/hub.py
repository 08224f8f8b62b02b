"""The supervisor's end of the ZeroMQ transport: one ROUTER socket for every client and server."""

import os
import socket
from collections.abc import Callable, Container, Sized
from time import monotonic

import zmq

from poolmgr.wire.codec import (
    MAX_HEADER,
    MAX_INLINE,
    MAX_PAYLOAD,
    MAX_SERVER_HEADER,
    NIL,
    Header,
    Malformed,
    Payload,
    decode_header,
    header_packer,
)
from poolmgr.wire.headers import make_probe
from poolmgr.wire.keys import Keys
from poolmgr.wire.transport import (
    BUFFERED,
    IDLE_TIMEOUT,
    LINGER,
    MAX_READ_TIME,
    NOTHING_UNSENT,
    Bind,
    Peer,
    Unsent,
    identity,
)
from poolmgr.wire.zeromq.connections import TRACK_EVERY, PeerSocket
from poolmgr.wire.zeromq.frames import MORE, NOBLOCK, RCVMORE, READABLE, keep_alive, option, poll, recv, send

_BATCH = 256  # messages that are handled before timers and commands get a turn
_MAX_FRAME = 4 * MAX_PAYLOAD  # libzmq disconnects on a larger frame; a smaller one gets an error reply
_MAX_FRAMES = 12  # a header, a payload and an envelope
_HEADER_SIZE = 100  # about what the header of a reply takes
_TOO_MANY_FRAMES = "a message is a header and at most one more frame"


class ZmqHub:
    handle: Callable[[Peer, Header, Payload, float], None]
    reject: Callable[[Peer, Malformed], None]
    on_unsent: Callable[[bytes], object]
    is_hurried: Sized = ()

    def __init__(self, other_work: int, servers: Container[bytes]) -> None:
        """`other_work` is readable when the main loop has work. `servers` holds the servers' names."""
        self._servers = servers
        self.context = zmq.Context()
        router = self._socket = self.context.socket(zmq.ROUTER)
        router.router_mandatory = 1
        router.maxmsgsize = _MAX_FRAME
        router.sndhwm = router.rcvhwm = BUFFERED
        router.linger = int(LINGER * 1000)
        router.rcvtimeo = int(IDLE_TIMEOUT * 1000)
        keep_alive(router)
        self._pack = header_packer()
        self._connections: dict[Peer, PeerSocket] = {}
        self._discarding = False  # true while skipping the rest of a message that has too many frames
        self._endpoints: dict[str, str] = {}
        self.accepting: dict[str, int] = {}  # libzmq's descriptor for each address
        self._router_only = [(router, READABLE)]
        self._router_and_other_work = [(router, READABLE), (other_work, READABLE)]
        self.fd = router.fileno()  # it signals a message only if `drain` was the last use of the socket

    def listen_locally(self, path: str, listener: socket.socket, bind: Bind) -> list[str]:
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
        """Stop listening at an address, and close the connections that were made to it."""
        del self.accepting[address]
        self._socket.unbind(self._endpoints.pop(address))

    def pump(self, seconds: float, linger: bool = True) -> bool:
        if seconds > 0 and poll(self._router_and_other_work, int(seconds * 1000) + 1) == self._router_only:
            if linger:
                self._read_until(monotonic() + min(MAX_READ_TIME, seconds - IDLE_TIMEOUT))
            else:
                self.drain()
            return False
        self.drain()
        return True

    def drain(self) -> bool:
        """Handle the messages that have arrived, up to one batch. Return False if there were none."""
        for count in range(_BATCH):
            if not poll(self._router_only, 0):
                return count > 0
            self._read_until(0.0)
        return True

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        try:
            self._send(peer, header, payload, inline, False)
        except zmq.Again:
            raise BlockingIOError from None
        except zmq.ZMQError:
            return False
        return True

    def reply(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        connection = self._connections.get(peer if type(peer) is bytes else identity(peer))
        if connection is None:  # the peer has gone, or has reconnected and sent nothing yet
            connection = self._connections[identity(peer)] = PeerSocket(-1)
        untracked = connection.untracked + len(payload) + _HEADER_SIZE
        try:
            tracker = self._send(peer, header, payload, inline, untracked >= TRACK_EVERY)
        except zmq.ZMQError as error:
            return error.errno != zmq.EAGAIN
        connection.untracked = untracked
        if tracker is not None:
            connection.track(tracker)
            self.on_unsent(identity(peer))
        return True

    def unsent(self, name: bytes) -> Unsent:
        connection = self._connections.get(name)
        return NOTHING_UNSENT if connection is None else connection.unsent()

    def is_connected(self, peer: Peer, inline: bool) -> bool:
        """ZeroMQ reports a closed peer only when a send fails, so send a probe."""
        try:
            self._send(peer, make_probe(), NIL, inline, False)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN
        return True

    def has_peer(self, peer: Peer) -> bool:
        return identity(peer) in self._connections

    def disconnect(self, name: bytes) -> None:
        if connection := self._connections.pop(name, None):
            connection.disconnect()

    def housekeep(self) -> None:
        for name, connection in list(self._connections.items()):
            if not (connection.may_hold_bytes and connection.unsent().bytes):
                if not connection.is_open():
                    del self._connections[name]
            elif connection.has_vanished():
                self.disconnect(identity(name))
            else:
                self.on_unsent(identity(name))

    def close(self) -> None:
        self.context.destroy()

    def _send(
        self, peer: Peer, header: Header, payload: Payload, inline: bool, track: bool
    ) -> zmq.MessageTracker | None:
        router = self._socket
        if type(peer) is bytes:
            send(router, peer, MORE)
        else:
            for frame in peer:
                send(router, frame, MORE)
        if inline and len(payload) <= MAX_INLINE:
            header["data"] = payload
            payload = self._pack(header)
        else:
            send(router, self._pack(header), MORE)
        if track:
            last = zmq.Frame(payload, track=True, copy=False)
            tracker: zmq.MessageTracker = send(router, last, NOBLOCK, False, True)
            return tracker
        send(router, payload, NOBLOCK, len(payload) <= MAX_INLINE)
        return None

    def _read_until(self, until: float) -> None:
        """Handle one message, and more until the time. Waiting in `recv` is much cheaper than in `poll`."""
        router, handle, connections = self._socket, self.handle, self._connections
        while not self._discarding:
            try:
                peer: Peer = recv(router)
            except zmq.Again:
                return
            frame: Payload = recv(router) if peer in connections else self._recv_from_new(peer)
            now, payload = monotonic(), None
            try:
                if option(router, RCVMORE):
                    peer, (frame, *rest) = self._unwrap(peer, frame)
                    if len(rest) > 1:
                        raise Malformed(_TOO_MANY_FRAMES)
                    payload = rest[0] if rest else None
                if len(frame) > MAX_HEADER and identity(peer) in self._servers:
                    header = decode_header(frame, MAX_SERVER_HEADER)
                else:
                    header = decode_header(frame)
                if payload is None and type(payload := header.get("data")) is not bytes:
                    if payload is not None:
                        raise Malformed("'data' must be binary: the msgpack encoding of your data")
                    payload = NIL
            except Malformed as error:
                self.reject(peer, error)
            else:
                handle(peer, header, payload, now)
            if now >= until or self.is_hurried:
                return
        for _ in range(_MAX_FRAMES):  # a few at a time, since there may be millions
            self._discarding = self._discarding and recv(router, NOBLOCK, False).more

    def _recv_from_new(self, peer: Peer) -> Payload:
        frame = recv(self._socket, NOBLOCK, False)
        self._connections[peer] = PeerSocket(frame.get(zmq.SRCFD))
        return _payload(frame)

    def _unwrap(self, peer: Peer, first: Payload) -> tuple[Peer, list[Payload]]:
        """Read the rest of a message, and move its envelope, which ends with an empty frame, to the peer."""
        frames, more = [first], True
        while more and len(frames) <= _MAX_FRAMES:
            frame = recv(self._socket, NOBLOCK, False)
            more = frame.more
            frames.append(_payload(frame))
        if more:
            self._discarding = True
            raise Malformed(_TOO_MANY_FRAMES)
        for index, frame in enumerate(frames[:-1]):
            if len(frame) > 255:
                break
            if not frame:
                return (identity(peer), *map(bytes, frames[: index + 1])), frames[index + 1 :]
        return peer, frames


def _payload(frame: zmq.Frame) -> Payload:
    """Copy a small frame, which would otherwise keep all of libzmq's shared read buffer alive."""
    return frame.bytes if len(frame) <= MAX_INLINE else frame.buffer
