"""What both ends of the ZeroMQ transport share."""

from collections.abc import Callable
from typing import Any, Final

import msgpack
import zmq
import zmq.backend

# Plain integers, and the methods beneath pyzmq's wrappers: enums and wrappers cost more than the I/O.
NOBLOCK: Final = int(zmq.NOBLOCK)
MORE: Final = int(zmq.SNDMORE)
EVENTS: Final = int(zmq.EVENTS)
READABLE: Final = int(zmq.POLLIN)
WRITABLE: Final = int(zmq.POLLOUT)
send: Callable[..., Any] = zmq.backend.Socket.send
recv: Callable[..., Any] = zmq.backend.Socket.recv
option: Callable[..., int] = zmq.backend.Socket.get  # type: ignore[assignment]


def header_packer() -> Callable[[Any], bytes]:
    """For one thread at a time. An error's text may hold what is not Unicode."""
    return msgpack.Packer(unicode_errors="replace").pack
