"""A Python server's main loop: it runs the start hooks, answers requests, and runs the stop hooks."""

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
from poolmgr.server.background import BackgroundThreads
from poolmgr.server.executors.threads import ThreadExecutor
from poolmgr.server.loader import Handler, explain
from poolmgr.server.spawn.output import OutputFile
from poolmgr.wire.codec import MAX_PAYLOAD, NIL, Header, Malformed, Payload, decode, encode, too_large
from poolmgr.wire.headers import ErrorReply, make_error, make_forward, make_ready, make_reply
from poolmgr.wire.native.framing import find_native_path
from poolmgr.wire.native.link import NativeServerLink
from poolmgr.wire.transport import Message, ServerLink
from poolmgr.wire.zeromq.link import ZmqServerLink

if TYPE_CHECKING:
    from poolmgr.server.executors.event_loop import EventLoopExecutor

_MAX_MESSAGE = 1000


class Worker:
    def __init__(
        self,
        spawn: SpawnRequest,
        services: dict[str, Handler],
        status_page: StatusPage,
        files: list[OutputFile],
    ) -> None:
        self._spawn = spawn
        self._services, self._routines = _wrap_all(services), _wrap_all(registry.routines)
        self._status_page = status_page
        self._files = files
        self._event_loop: EventLoopExecutor | None = None
        self._stopping = False
        self._pid = getpid()

    def run(self) -> None:
        spec = self._spawn.launch
        for hook in registry.on_start:
            self._run_hook(_with_optional_argument(hook), list(spec.args))
        background = BackgroundThreads(map(_with_optional_argument, registry.background), self._status_page)
        background.start()
        threads = ThreadExecutor(self._answer, spec.min_threads, spec.threads) if spec.threads > 1 else None
        registry.ready = True
        self._services |= {name: self._routines[routine] for name, routine in registry.advertised.items()}
        with contextlib.closing(_connect(self._spawn)) as link:
            if threads is None:
                self._serve_inline(link)
            else:
                self._serve_with_threads(threads, link)
                threads.stop()
        background.stop()
        for hook in reversed(registry.on_stop):
            self._run_hook(hook)
        if self._event_loop is not None:
            self._event_loop.close()

    def _ready(self, traceback: str = "") -> Header:
        hooks = ["reload"] * bool(registry.on_reload) + ["closing"] * bool(registry.background)
        return make_ready(self._services, self._routines, self._spawn.launch.threads, hooks, traceback)

    def _serve_inline(self, link: ServerLink) -> None:
        ready, attempt = self._ready(), self._status_page.attempt
        reply: Header | None = ready
        payload: Payload = NIL
        while True:
            if reply is not None:
                try:  # noqa: SIM105  (contextlib.suppress would cost every request three calls)
                    link.send(reply, payload)
                except ConnectionError:
                    pass
            if self._stopping:
                return
            payload = NIL  # an idle server must not keep a large message in memory
            if self._event_loop is not None:
                self._event_loop.run_until_message(link)
            header, payload = link.receive()
            op = header["op"]
            if op == "call":
                attempt[0] = header["attempt"]
                reply, payload = self._answer(header, payload)
            elif op == "reload":
                reply = self._ready(self._reload())
            elif op == "stop":
                return
            else:
                reply = ready if op == "ping" else None

    def _serve_with_threads(self, threads: ThreadExecutor, link: ServerLink) -> None:
        """Serve with threads. A new supervisor's ping is answered only when all earlier requests are done."""
        replies: list[Message] = [(self._ready(), NIL)]
        pinged = False
        while True:
            if pinged and not threads.busy:
                pinged, replies = False, [*replies, (self._ready(), NIL)]
            while replies:
                with contextlib.suppress(ConnectionError):
                    link.send(*replies.pop(0))
            if self._stopping and not threads.busy:
                return
            replies = threads.replies(link)
            if link.readable():
                header, payload = link.receive()
                if header["op"] == "call":
                    self._status_page.attempt[0] = header["attempt"]
                    threads.submit(header, payload)
                elif header["op"] == "reload":
                    replies.append((self._ready(self._reload()), NIL))
                pinged |= header["op"] == "ping"
                self._stopping |= header["op"] == "stop"

    def _reload(self) -> str:
        """Run the reload hooks. Return the traceback of any that fails."""
        self._status_page.reloading[0] = True
        try:
            for hook in registry.on_reload:
                self._run_hook(hook)
        except Exception as error:
            return explain(error)[-MAX_DETAIL:]
        finally:
            self._status_page.reloading[0] = False
        return ""

    def _run_hook(self, hook: Callable[..., Any], *arguments: object) -> None:
        with exiting.ending_forks():
            self._await_if_coroutine(hook(*arguments))
        for file in self._files:
            file.await_written()

    def _await_if_coroutine(self, result: Any) -> Any:
        """Return a function's result. If the function is `async def`, run it to its end first."""
        if type(result) is not CoroutineType:
            return result
        if threading.current_thread() is not threading.main_thread():
            return exiting.run_coroutine(result)
        if self._event_loop is None:
            from poolmgr.server.executors.event_loop import EventLoopExecutor

            self._event_loop = EventLoopExecutor()
        return self._event_loop.run(result)

    def _answer(self, header: Header, payload: Payload) -> Message:
        """Run one request, and return its reply. Some helpers are inlined, for speed."""
        name, deadline, attempt = header["service"], header["deadline"], header["attempt"]
        handler = self._services.get(name) or self._routines.get(header.get("routine", ""))
        if handler is None:
            return _refusal(attempt, Code.TPENOENT, f"{self._spawn.name} no longer offers {name}")
        if deadline is not None and deadline <= monotonic():
            return _refusal(attempt, Code.TPETIME, "its deadline passed on the way to a server")
        try:
            data = decode(payload)
        except Malformed as error:
            return _refusal(attempt, Code.TPEITYPE, str(error))
        token = serving.set(header)
        try:
            try:
                try:
                    result = handler(data)
                finally:  # `ending_forks`, inlined
                    if getpid() != self._pid:
                        exiting.end_fork(sys.exception())
                if type(result) is CoroutineType:
                    result = self._await_if_coroutine(result)
            except ServiceFailure as failure:
                result = AtmiReturn(failure.data, failure.rcode, failed=True, exits=False)
            if type(result) is Forward:
                reply, result = make_forward(attempt, result.service, result.route), result.data
            elif type(result) is AtmiReturn:
                self._stopping |= result.exits
                reply, result = _reply_with_rcode(attempt, name, result), result.data
            else:
                reply = {"op": "reply", "attempt": attempt}  # `make_reply`, inlined
            payload = encode(result)
        except SystemExit:
            raise
        except BaseException as error:
            report = ErrorReply(Code.TPESVCERR, _summary(error), traceback=own_traceback(error))
            return make_error(attempt, report), NIL
        finally:
            serving.reset(token)
            for file in self._files:
                file.await_written()
        if len(payload) > MAX_PAYLOAD:
            return make_error(attempt, ErrorReply(Code.TPELIMIT, too_large("reply", len(payload)))), NIL
        return reply, payload


def _connect(spawn: SpawnRequest) -> ServerLink:
    if path := find_native_path(spawn.address):
        return NativeServerLink(path, spawn.identity)
    return ZmqServerLink(spawn.address, spawn.identity)


def _with_optional_argument(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Wrap a service or hook that takes no argument, so that it can be called with one."""
    try:
        takes_none = not inspect.signature(function).parameters
    except ValueError:  # some built-ins have no signature
        takes_none = False
    return (lambda _: function()) if takes_none else function


def _wrap_all(handlers: dict[str, Handler]) -> dict[str, Handler]:
    return {name: _with_optional_argument(handler) for name, handler in handlers.items()}


def _reply_with_rcode(attempt: int, service: str, result: AtmiReturn) -> Header:
    if not isinstance(result.rcode, int) or not -(2**63) <= result.rcode < 2**63:
        raise TypeError("rcode must be a 64-bit integer")
    if not result.failed:
        return make_reply(attempt, int(result.rcode))
    failure = ErrorReply(Code.TPESVCFAIL, f"{service} failed", int(result.rcode), leaving=result.exits)
    return make_error(attempt, failure)


def _refusal(attempt: int, code: Code, message: str) -> Message:
    return make_error(attempt, ErrorReply(code, message, ran=False)), NIL


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:_MAX_MESSAGE]
