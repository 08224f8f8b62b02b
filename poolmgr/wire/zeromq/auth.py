"""Decides which CURVE clients get in. Without it, libzmq admits anyone who knows the server's public key."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import zmq
from zmq.utils import z85

from poolmgr.wire.keys import read_keys

_CACHE_TIME = 1.0  # seconds before the folder is read again


class ZapAuthenticator:
    """Answers libzmq's authentication (ZAP) requests from a folder of public keys."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", on_refusal: Callable[[str], None]) -> None:
        self.folder: str | None = None  # holds the public keys that are allowed
        self._on_refusal = on_refusal
        self._socket = context.socket(zmq.REP)
        self._socket.linger = 0
        self._socket.bind("inproc://zeromq.zap.01")
        self._allowed: set[bytes] = set()
        self._last_read: tuple[object, float] = None, 0.0
        # The descriptor is edge-triggered, and signals nothing until `answer` has been called once.
        self.fd = self._socket.fileno()

    def answer(self) -> None:
        while self._socket.poll(0):
            version, request, _, address, _, mechanism, *credentials = self._socket.recv_multipart()
            allowed = mechanism == b"CURVE" and self._allows(z85.encode(credentials[0]))
            self._socket.send_multipart([version, request, b"200" if allowed else b"400", b"", b"", b""])
            if not allowed:
                self._on_refusal(
                    f"a client at {address.decode()} was turned away: its key is not in CURVECLIENTS"
                )

    def _allows(self, key: bytes) -> bool:
        """Look the key up. The folder's keys are cached, so that an unknown key is cheap to refuse."""
        version: object = None
        with contextlib.suppress(OSError):
            version = self.folder, os.stat(self.folder or "").st_mtime_ns
        if version != self._last_read[0] or time.monotonic() > self._last_read[1] + _CACHE_TIME:
            self._last_read, self._allowed = (version, time.monotonic()), set()
            for path in Path(self.folder).glob("*.key") if self.folder else ():
                with contextlib.suppress(ValueError):
                    self._allowed.add(read_keys(path).public)
        return key in self._allowed
