"""TCP ports on loopback that no other test can get."""

import errno
import random
import socket
from pathlib import Path

_LOWEST = 10_000
_ATTEMPTS = 1000
_reservations = []


def free_port():
    """Reserve a TCP port until this process ends. A test may listen on it, close it, and listen again.

    The port is outside the range from which the kernel picks, for outgoing connections and for port 0.
    The reservation is a UDP socket with the same number, which only one process at a time can bind.
    """
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    ports = [*range(_LOWEST, first), *range(last + 1, 2**16)]
    for port in random.SystemRandom().sample(ports, min(len(ports), _ATTEMPTS)):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _reservations.append(reservation)
            return port
    raise RuntimeError(f"no port is free outside net.ipv4.ip_local_port_range, which is {first} to {last}")
