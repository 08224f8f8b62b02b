"""The low-level socket calls and options that both ends of the ZeroMQ transport use."""

from collections.abc import Callable
from typing import Any, Final

import zmq
import zmq.backend

from poolmgr.wire.transport import KEEPALIVE_LIMIT

# pyzmq's enums and wrappers cost more than the I/O, so these are plain integers and unwrapped functions.
NOBLOCK: Final = int(zmq.NOBLOCK)
MORE: Final = int(zmq.SNDMORE | zmq.NOBLOCK)
RCVMORE: Final = int(zmq.RCVMORE)
READABLE: Final = int(zmq.POLLIN)
send: Callable[..., Any] = zmq.backend.Socket.send
recv: Callable[..., Any] = zmq.backend.Socket.recv
option: Callable[..., int] = zmq.backend.Socket.get  # type: ignore[assignment]
# With a timeout of 0, this is also the quickest way to ask whether a socket is readable.
poll: Callable[[list[tuple[Any, int]], int], list[tuple[Any, int]]] = zmq.backend.zmq_poll


def keep_alive(socket: "zmq.Socket[bytes]") -> None:
    """Have the kernel drop an idle TCP connection whose other end no longer answers."""
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = KEEPALIVE_LIMIT // 4
    socket.tcp_keepalive_cnt = 3
