"""The sockets that the hub accepts on, and who may connect to each."""

import contextlib
import errno
import os
import pwd
import socket
import stat

from poolmgr.config.settings import Curve, Settings
from poolmgr.core.domain import Refused
from poolmgr.supervisor.events import Events
from poolmgr.supervisor.holdings import Holdings
from poolmgr.supervisor.loop import Loop
from poolmgr.supervisor.overflow import Overflow
from poolmgr.wire.addresses import BACKLOG, bind_unix, parse_address
from poolmgr.wire.keys import Keys, read_keys
from poolmgr.wire.transport import Hub
from poolmgr.wire.zeromq.doorman import Doorman
from poolmgr.wire.zeromq.hub import ZmqHub


class Listeners:
    def __init__(self, hub: Hub, router: ZmqHub, loop: Loop, events: Events, holdings: Holdings) -> None:
        self._hub = hub
        self._router = router
        self._holdings = holdings
        self._home = holdings.home
        self._doorman = Doorman(router.context, lambda why: events.log("warning", "turned_away", why))
        loop.add(self._doorman.fd, self._doorman.answer)
        self._doorman.answer()
        self._overflow = Overflow(loop, events, self._home.folder)
        self._fixed: dict[str, socket.socket] = {}  # LISTEN
        self._keys: Keys | None = None
        self._users: dict[str, str] = {}
        self.listen_at_home()

    def listen_at_home(self) -> None:
        """At the start, and again if the files were deleted. `configure` is to follow."""
        self._overflow.relieve()
        self.configured = False
        with socket.socket(fileno=os.dup(self._holdings.fds.clients)) as clients:
            self._local = self._hub.listen_locally(self._home.clients, clients)
        users, self._users = self._users, {}
        for user in users:
            self.address_for(user)

    def watch_descriptors(self) -> None:
        self._overflow.check(self._router.accepting.values())

    def configure(self, settings: Settings) -> None:
        """Raises Refused, and then the old addresses still listen."""
        self._overflow.relieve()
        keys = _own_keys(settings.curve)
        added: dict[str, socket.socket] = {}
        try:
            for address in settings.listen:
                if address not in self._fixed:
                    added[address] = _bind(address)
            for address in (*(f"ipc://{path}" for path in self._local), *settings.listen):
                _permit(address, settings)
        except Refused:
            for listener in added.values():
                _close(listener)
            raise
        self._doorman.folder = settings.curve.clients if settings.curve else None
        for address, listener in list(self._fixed.items()):
            if address not in settings.listen or (keys != self._keys and listener.family != socket.AF_UNIX):
                self._router.unlisten(address)
                if address in settings.listen:
                    added[address] = listener
                else:
                    _close(self._fixed.pop(address))
        for address, listener in added.items():
            self._router.listen(address, listener, None if listener.family == socket.AF_UNIX else keys)
        self._fixed |= added
        self._keys, self.configured = keys, True

    def address_for(self, user: str | None) -> str:
        """A server with its own USER gets a socket of its own, whatever PERM says."""
        if user is None or os.geteuid() != 0:
            return self._home.address
        if user not in self._users:
            uid = pwd.getpwnam(user).pw_uid
            path = f"{self._home.folder}/user-{uid}.sock"
            if f"ipc://{path}" not in self._users.values():
                with bind_unix(path) as listener:
                    for file in self._hub.listen_locally(path, listener):
                        os.chown(file, uid, -1)
            self._users[user] = f"ipc://{path}"
        return self._users[user]

    def close(self) -> None:
        self._overflow.relieve()
        for path in self._local if self._holdings.owns_home() else ():
            with contextlib.suppress(OSError):
                os.unlink(path)
        for listener in self._fixed.values():
            _close(listener)


def _own_keys(curve: Curve | None) -> Keys | None:
    try:
        return read_keys(curve.key_file, secret=True) if curve else None
    except ValueError as error:
        raise Refused(f"CURVEKEY: {error}") from None


def _bind(address: str) -> socket.socket:
    family, place = parse_address(address)
    try:
        if isinstance(place, tuple):
            listener = socket.create_server(place, family=family, backlog=BACKLOG)
        else:
            _require_vacant(place)
            listener = bind_unix(place)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        raise Refused(f"cannot LISTEN on {address}: {reason}") from None
    return listener


def _require_vacant(path: str) -> None:
    """Only a socket that nobody listens on may be replaced."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, "")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "")


def _permit(address: str, settings: Settings) -> None:
    _, path = parse_address(address)
    if isinstance(path, str):
        try:
            os.chown(path, -1, os.getegid() if settings.gid is None else settings.gid)
            os.chmod(path, settings.perm | 0o600)  # the domain's own servers connect here
        except OSError as error:
            raise Refused(f"cannot give {address} its PERM and GID: {error.strerror}") from None


def _close(listener: socket.socket) -> None:
    if listener.family == socket.AF_UNIX:
        with contextlib.suppress(OSError):
            os.unlink(listener.getsockname())
    listener.close()
