"""Decides which CURVE clients get in. Without it, libzmq admits anyone who knows the server's public key."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import zmq
from zmq.utils import z85

from poolmgr.wire.keys import read_keys

_FRESH = 1.0  # seconds before the folder is read again


class ZapAuthenticator:
    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", turned_away: Callable[[str], None]) -> None:
        self.folder: str | None = None  # of the public keys that are allowed
        self._turned_away = turned_away
        self._socket = context.socket(zmq.REP)
        self._socket.linger = 0
        self._socket.bind("inproc://zeromq.zap.01")
        self._allowed: set[bytes] = set()
        self._read: tuple[object, float] = None, 0.0
        # Edge-triggered: it says nothing until `answer` has been called once.
        self.fd = self._socket.fileno()

    def answer(self) -> None:
        while self._socket.poll(0):
            version, request, _, address, _, mechanism, *credentials = self._socket.recv_multipart()
            allowed = mechanism == b"CURVE" and self._allows(z85.encode(credentials[0]))
            self._socket.send_multipart([version, request, b"200" if allowed else b"400", b"", b"", b""])
            if not allowed:
                self._turned_away(
                    f"a client at {address.decode()} was turned away: its key is not in CURVECLIENTS"
                )

    def _allows(self, key: bytes) -> bool:
        """An unknown key must be cheap to refuse, so an unchanged folder is not read each time."""
        version: object = None
        with contextlib.suppress(OSError):
            version = self.folder, os.stat(self.folder or "").st_mtime_ns
        if version != self._read[0] or time.monotonic() > self._read[1] + _FRESH:
            self._read, self._allowed = (version, time.monotonic()), set()
            for path in Path(self.folder).glob("*.key") if self.folder else ():
                with contextlib.suppress(ValueError):
                    self._allowed.add(read_keys(path).public)
        return key in self._allowed
