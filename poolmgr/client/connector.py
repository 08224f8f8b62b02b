"""Finds the domain that a client's target names, and opens a link to it."""

import contextlib
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import zmq

from poolmgr.backoff import backoff
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.runtime import directory, linux
from poolmgr.wire.addresses import parse_address
from poolmgr.wire.codec import NIL
from poolmgr.wire.headers import make_join
from poolmgr.wire.keys import read_keys
from poolmgr.wire.native.framing import find_native_path
from poolmgr.wire.native.link import NativeClientLink
from poolmgr.wire.transport import ClientLink, NewClientLink, Rejected, Waiter
from poolmgr.wire.zeromq.link import ZmqClientLink

CONNECT_LIMIT = 5.0  # long enough for a supervisor to be restarted
_FIRST_HANDSHAKE_LIMIT = 0.25
_RETRY_DELAY = 0.02
_TURN = 1.0  # seconds for which each of several addresses is tried
_NATIVE_FDS, _ZMQ_FDS = 2, 9  # descriptors that connecting may take

PathLike = str | os.PathLike[str]
Target = PathLike | Sequence[str] | None


class Joined(NamedTuple):
    link: ClientLink
    session: bytes | None  # None if the domain gives none, as one of version 0.1 does not
    resumed: bool  # it is the session that was asked for


@contextlib.contextmanager
def local_failures() -> Iterator[None]:
    """Turn this process's lack of descriptors, memory or threads into a CallError."""
    try:
        yield
    except (OSError, zmq.ZMQError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        remedy = " (raise `ulimit -n`, or share one client)" if "Too many open files" in str(reason) else ""
        raise _unreachable(
            Code.TPESYSTEM, f"this process cannot open a connection: {reason}{remedy}"
        ) from None


class Connector:
    def __init__(
        self, target: Target, key: PathLike | None = None, server_key: PathLike | None = None
    ) -> None:
        if isinstance(target, list | tuple):
            if not target or not all(isinstance(it, str) and "://" in it for it in target):
                raise ValueError("a list must hold one or more addresses, such as tcp://HOST:PORT")
            target = ",".join(target)
        text = None if target is None else os.fspath(cast(PathLike, target))
        self._address = text if text and "://" in text else None
        self._config = os.path.abspath(text) if text and not self._address else None
        self._current = 0  # of several addresses, the one to try first
        self._not_before = 0.0  # this slows a client whose every machine turns it away
        self.has_several = False
        for address in _split(self._address) if self._address else ():
            parse_address(address)
        if (key is None) != (server_key is None):
            raise ValueError("give both key and server_key, or neither")
        self._keys = (read_keys(key, secret=True), read_keys(server_key)) if key and server_key else None

    @local_failures()
    def connect(self, until: float, session: bytes | None = None) -> Joined:
        """Connect, and ask for a session or to resume one. Raises CallError if that fails by `until`."""
        _require_descriptors(_NATIVE_FDS)
        try:
            addresses = _split(self._resolve())
            for address in addresses:
                parse_address(address)
        except (directory.NotFound, directory.Ambiguous, ValueError) as error:
            raise _unreachable(Code.TPESYSTEM, str(error)) from None
        time.sleep(max(0.0, self._not_before - time.monotonic()))
        self.has_several, first, errors = len(addresses) > 1, self._current, []
        for turn in range(len(addresses)):
            place, left = (first + turn) % len(addresses), len(addresses) - turn
            wait = CONNECT_LIMIT if session and not turn else _TURN  # the session's supervisor may come back
            try:
                limit = min(until, time.monotonic() + wait) if left > 1 else until
                joined = self._connect_to(addresses[place], limit, session)
            except CallError as error:
                errors.append(error)
                self._current = place + 1
            else:
                self._current = place
                return joined
        raise _unreachable(Code(errors[0].code), "; ".join(error.message for error in errors))

    def move_on(self) -> None:
        self._current, self._not_before = self._current + 1, time.monotonic() + _RETRY_DELAY

    def _connect_to(self, address: str, until: float, session: bytes | None) -> Joined:
        tries, handshake_limit = 1, _FIRST_HANDSHAKE_LIMIT
        while True:  # if the supervisor dies during a handshake, only a new link can succeed
            _require_descriptors(_NATIVE_FDS)
            _probe_socket(address, until)
            path = find_native_path(address)
            if not path:
                _require_descriptors(_ZMQ_FDS)
            link: NewClientLink = NativeClientLink(path) if path else ZmqClientLink(address, self._keys)
            retry_at = min(until, time.monotonic() + handshake_limit)
            try:
                if link.connected(retry_at) and (joined := _join(link, session, until)):
                    return joined
            except Rejected as error:
                raise _unreachable(Code.TPEPERM, f"the domain at {address} {error}") from None
            if time.monotonic() >= until:
                raise _unreachable(Code.TPESYSTEM, f"the domain at {address} does not answer")
            time.sleep(_RETRY_DELAY)
            tries += 1
            handshake_limit = backoff(tries, _FIRST_HANDSHAKE_LIMIT, CONNECT_LIMIT)

    def _resolve(self) -> str:
        if self._address:
            return self._address
        address, own_config = os.environ.get("POOLMGR_ADDRESS"), os.environ.get("POOLMGR_CONFIG")
        # A server that names its own file gets its own domain, even if that file is also booted elsewhere.
        is_own = (
            "POOLMGR_CALLER" in os.environ
            and own_config
            and self._config
            and directory.same_file(own_config, self._config)
        )
        if address and (self._config is None or is_own):
            return address
        return directory.find(self._config).address


def _split(addresses: str) -> list[str]:
    return re.split(r"\s*,\s*(?=\w+://)", addresses)


def _join(link: ClientLink, session: bytes | None, until: float) -> Joined | None:
    """Return None, with the link closed, if the supervisor goes or does not answer in time."""
    with contextlib.ExitStack() as on_failure, contextlib.suppress(ConnectionError):
        on_failure.callback(link.close)
        link.send(make_join(session), NIL)
        while (ready := link.readable()) or time.monotonic() < until:
            if not ready:
                Waiter(*link.fds).wait(until - time.monotonic())
            elif message := link.recv_nowait():
                on_failure.pop_all()
                return Joined(link, message[0].get("session"), bool(message[0].get("resumed")))
    return None


def _require_descriptors(count: int) -> None:
    """Raise OSError unless this many descriptors are free. Without them, libzmq aborts or hangs."""
    with contextlib.ExitStack() as opened:
        for _ in range(count):
            opened.callback(os.close, linux.eventfd())


def _probe_socket(address: str, until: float) -> None:
    """Try the address with a plain socket, because ZeroMQ never says why it cannot connect."""
    family, location = parse_address(address)
    timeout = max(0.05, until - time.monotonic())
    try:
        if isinstance(location, tuple):
            socket.create_connection(location, timeout).close()
        else:
            with socket.socket(family) as probe:
                probe.settimeout(timeout)
                probe.connect(location)
    except BlockingIOError:
        pass
    except PermissionError:
        message = f"this user may not connect to {address}: see PERM and GID in *RESOURCES"
        raise _unreachable(Code.TPEPERM, message) from None
    except OSError as error:
        message = f"no domain is running at {address} ({error.strerror or error})"
        raise _unreachable(Code.TPESYSTEM, message) from None


def _unreachable(code: Code, message: str) -> CallError:
    return CallError(code, Outcome.NOT_RUN, message)
