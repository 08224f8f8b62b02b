"""The ports that the tests listen on."""

import socket
from pathlib import Path

import pytest
from support.ports import free_port


def test_a_port_stays_reserved_while_a_test_listens_and_listens_again():
    port = free_port()
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert not first <= port <= last
    for _ in range(2):
        socket.create_server(("127.0.0.1", port)).close()
        with socket.socket(type=socket.SOCK_DGRAM) as reservation, pytest.raises(OSError, match="in use"):
            reservation.bind(("127.0.0.1", port))
