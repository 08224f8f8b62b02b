"""The socket by which `poolmgr job report` reaches its runner, with no batch file or database."""

import json
import os
import secrets
import socket
from collections.abc import Iterator

from poolmgr.errors import Error

VARIABLE = "POOLMGR_REPORT"
_LONGEST_TEXT = 2000

Report = dict[str, str]  # any of progress, status and message


class Inbox:
    """Any user can send to an abstract socket, so a report must carry the run's token."""

    def __init__(self) -> None:
        name, self._token = f"poolmgr-{secrets.token_hex(8)}", secrets.token_hex(16)
        self.address = f"{name}:{self._token}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{name}")

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> Iterator[Report]:
        while True:
            try:
                token, _, report = self._socket.recv(2**16).partition(b" ")
            except BlockingIOError:
                return
            if secrets.compare_digest(token, self._token.encode()):
                yield json.loads(report)

    def close(self) -> None:
        self._socket.close()


def send(report: Report) -> None:
    name, _, token = os.environ.get(VARIABLE, "").partition(":")
    text = json.dumps({key: value[:_LONGEST_TEXT] for key, value in report.items()})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        try:
            sender.sendto(f"{token} {text}".encode(), f"\0{name}")
        except OSError:
            raise Error("this works only in the `command` of a process that the scheduler runs") from None
