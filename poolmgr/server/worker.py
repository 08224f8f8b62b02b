"""A Python server's life: start, answer requests, stop."""

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable
from os import getpid
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from poolmgr.client.call import serving
from poolmgr.errors import Code, ServiceFailure
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.runtime.status_page import MAX_DETAIL, StatusPage, own_traceback
from poolmgr.server import exiting
from poolmgr.server.api import AtmiReturn, Forward, registry
from poolmgr.server.background import Background
from poolmgr.server.executors.threads import Threads
from poolmgr.server.loader import Handler, StartupError
from poolmgr.server.spawn.output import OutputFile
from poolmgr.wire.codec import (
    MAX_PAYLOAD,
    NIL,
    VERSION,
    Header,
    Malformed,
    Payload,
    decode,
    encode,
    too_large,
)
from poolmgr.wire.native.framing import find_native_path
from poolmgr.wire.native.link import NativeServerLink
from poolmgr.wire.transport import Message, ServerLink
from poolmgr.wire.zeromq.link import ZmqServerLink

if TYPE_CHECKING:
    from poolmgr.server.executors.event_loop import Coroutines

_MAX_MESSAGE = 1000


class Worker:
    def __init__(
        self, order: SpawnRequest, services: dict[str, Handler], notes: StatusPage, files: list[OutputFile]
    ) -> None:
        self._order = order
        self._services = {name: _taking_one(handler) for name, handler in services.items()}
        self._notes = notes
        self._files = files
        self._routines = {name: _taking_one(handler) for name, handler in registry.routines.items()}
        self._coroutines: Coroutines | None = None
        self._leaving = False
        self._pid = getpid()

    def run(self) -> None:
        for hook in registry.on_start:
            self._run_hook(_taking_one(hook), list(self._order.launch.args))
        background = Background(map(_taking_one, registry.background), self._notes)
        background.start()
        launch = self._order.launch
        threads = (
            Threads(self._answer, max(1, launch.min_threads), launch.threads) if launch.threads > 1 else None
        )
        registry.ready = True
        self._services |= {name: self._routines[routine] for name, routine in registry.advertised.items()}
        with contextlib.closing(_connect(self._order)) as link:
            if threads is None:
                self._serve(link)
            else:
                self._serve_in(threads, link)
                threads.stop()
        background.stop()
        for hook in reversed(registry.on_stop):
            self._run_hook(hook)
        if self._coroutines is not None:
            self._coroutines.close()

    def _ready(self) -> Header:
        return {
            "v": VERSION,
            "op": "ready",
            "services": sorted(self._services),
            "routines": sorted(self._routines),
            "slots": self._order.launch.threads,
            "inline": True,
            "hooks": ["reload"] * bool(registry.on_reload) + ["closing"] * bool(registry.background),
        }

    def _serve(self, link: ServerLink) -> None:
        ready, attempt = self._ready(), self._notes.attempt
        reply: Header | None = ready
        payload: Payload = NIL
        while True:
            if reply is not None:
                try:  # noqa: SIM105  (contextlib.suppress would cost every request three calls)
                    link.send(reply, payload)
                except ConnectionError:
                    pass
            if self._leaving:
                return
            payload = NIL  # an idle server must not sit on a large message
            if self._coroutines is not None:
                self._coroutines.run_until_message(link)
            header, payload = link.receive()
            op = header["op"]
            if op == "call":
                number = attempt[0] = header["attempt"]
                reply, payload = self._answer(header, payload)
                reply["attempt"] = number
            elif op == "reload":
                reply = ready | {"traceback": self._reload()}
            elif op == "stop":
                return
            else:
                reply = ready if op == "ping" else None

    def _serve_in(self, threads: Threads, link: ServerLink) -> None:
        """A new supervisor hears that it is ready only once it has done the old one's requests."""
        replies: list[Message] = [(self._ready(), NIL)]
        pinged = False
        while True:
            if pinged and not threads.busy:
                pinged, replies = False, [*replies, (self._ready(), NIL)]
            while replies:
                with contextlib.suppress(ConnectionError):
                    link.send(*replies.pop(0))
            if self._leaving and not threads.busy:
                return
            replies = threads.replies(link)
            if link.readable():
                header, payload = link.receive()
                if header["op"] == "call":
                    self._notes.attempt[0] = header["attempt"]
                    threads.begin(header, payload)
                elif header["op"] == "reload":
                    replies.append((self._ready() | {"traceback": self._reload()}, NIL))
                pinged |= header["op"] == "ping"
                self._leaving |= header["op"] == "stop"

    def _reload(self) -> str:
        try:
            for hook in registry.on_reload:
                self._run_hook(hook)
        except Exception as error:
            return f"{error}\n"[-MAX_DETAIL:] if isinstance(error, StartupError) else own_traceback(error)
        return ""

    def _run_hook(self, hook: Callable[..., Any], *arguments: object) -> None:
        with exiting.ending_forks():
            self._settled(hook(*arguments))
        for file in self._files:
            file.await_written()

    def _settled(self, result: Any) -> Any:
        """What a function gave, or what it gives in the end if it is `async def`."""
        if type(result) is not CoroutineType:
            return result
        if threading.current_thread() is not threading.main_thread():
            import asyncio

            return asyncio.run(exiting.awaited(result))
        if self._coroutines is None:
            from poolmgr.server.executors.event_loop import Coroutines

            self._coroutines = Coroutines()
        return self._coroutines.finish(result)

    def _answer(self, header: Header, payload: Payload) -> Message:
        name, deadline = header["service"], header["deadline"]
        handler = self._services.get(name) or self._routines.get(header.get("routine", ""))
        if handler is None:
            return _refusal(Code.TPENOENT, f"{self._order.name} no longer offers {name}")
        if deadline is not None and deadline <= monotonic():
            return _refusal(Code.TPETIME, "its deadline passed on the way to a server")
        try:
            data = decode(payload)
        except Malformed as error:
            return _refusal(Code.TPEITYPE, str(error))
        token = serving.set(header)
        try:
            try:
                try:
                    result = handler(data)
                finally:  # as `ending_forks`, which would cost every request several calls
                    if getpid() != self._pid:
                        exiting.end_fork(sys.exception())
                if type(result) is CoroutineType:
                    result = self._settled(result)
            except ServiceFailure as failure:
                reply = _fault(Code.TPESVCFAIL, f"{name} failed", rcode=_rcode(failure.rcode))
                result = failure.data
            else:
                reply = {"op": "reply"}
                if type(result) is Forward:
                    reply, result = (
                        {"op": "forward", "service": result.service, "route": result.route},
                        result.data,
                    )
                elif type(result) is AtmiReturn:
                    if result.failed:
                        reply = _fault(Code.TPESVCFAIL, f"{name} failed", leaving=result.exits)
                    self._leaving |= result.exits
                    reply["rcode"], result = _rcode(result.rcode), result.data
            payload = encode(result)
        except SystemExit:
            raise
        except BaseException as error:
            return _fault(Code.TPESVCERR, _summary(error), traceback=own_traceback(error)), NIL
        finally:
            serving.reset(token)
            for file in self._files:
                file.await_written()
        if len(payload) > MAX_PAYLOAD:
            return _fault(Code.TPELIMIT, too_large("reply", len(payload))), NIL
        return reply, payload


def _connect(order: SpawnRequest) -> ServerLink:
    if path := find_native_path(order.address):
        return NativeServerLink(path, order.identity)
    return ZmqServerLink(order.address, order.identity)


def _taking_one(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """A service or hook that has no use for its argument may leave it out."""
    try:
        takes_none = not inspect.signature(function).parameters
    except ValueError:  # a built-in that does not say
        takes_none = False
    return (lambda _: function()) if takes_none else function


def _rcode(value: object) -> int:
    if not isinstance(value, int) or not -(2**63) <= value < 2**63:
        raise TypeError("rcode must be a 64-bit integer")
    return int(value)


def _refusal(code: Code, message: str) -> Message:
    return _fault(code, message, ran=False), NIL


def _fault(code: Code, message: str, **more: object) -> Header:
    return {"op": "error", "code": code, "message": message, **more}


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:_MAX_MESSAGE]
