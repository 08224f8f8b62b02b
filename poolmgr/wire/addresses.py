"""ZeroMQ addresses, as plain sockets know them."""

import socket


def parse_address(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    scheme, _, place = address.partition("://")
    host, _, port = place.rpartition(":")
    if scheme == "ipc" and place:
        return socket.AF_UNIX, place
    if scheme == "tcp" and host and port.isdecimal() and int(port) < 2**16:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        return family, ("" if host == "*" else host.strip("[]"), int(port))
    raise ValueError(f"{address!r} is not an address: write tcp://host:port or ipc://path")
