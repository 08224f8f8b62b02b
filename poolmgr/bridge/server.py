"""The bridge's process. To its supervisor it is a server, whose calls it passes to other machines."""

import asyncio
import contextlib
import math
import os
import secrets
from time import monotonic
from typing import Any

from msgpack import unpackb

from poolmgr.bridge import imports
from poolmgr.bridge.peers import EVERYONE, Incoming, Peers
from poolmgr.errors import Code, Error, Outcome, Refused
from poolmgr.runtime import linux
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.runtime.status_page import StatusPage
from poolmgr.server.link import SharedLink
from poolmgr.server.loader import StartupError
from poolmgr.wire import headers, machines, messages
from poolmgr.wire.codec import NIL, Header, Payload, header_packer
from poolmgr.wire.headers import ErrorReply, Unanswered
from poolmgr.wire.machines import SILENCE, UNREADABLE, MachineState, Signal

_SLOTS = 10_000
_TICK = 0.1
_INTRODUCTION = 0.25  # seconds in which the other bridges answer a new one
_FAREWELL = 0.3  # seconds in which the calls arrive that were sent before its leaving was known
_REFUSALS = Code.TPEBLOCK, Code.TPENOENT, Code.TPESYSTEM  # as `not_run`, these let a call go elsewhere


def serve(spawn: SpawnRequest, status_page: StatusPage) -> None:
    """NATS that is down does not fail the start, so that this machine serves. NATS that refuses does."""
    try:
        from poolmgr.bridge.connection import run  # it raises Error if the extra is not installed

        with contextlib.closing(SharedLink(spawn)) as link:
            run(_run(spawn, status_page, link))
    except Error as error:
        raise StartupError(str(error)) from None


async def _run(spawn: SpawnRequest, status_page: StatusPage, link: SharedLink) -> None:
    await Bridge(spawn, status_page, link).run()


class Bridge:
    def __init__(self, spawn: SpawnRequest, status_page: StatusPage, link: SharedLink) -> None:
        from poolmgr.bridge.connection import Nats

        self._name, credentials, authorities, *urls = spawn.launch.args
        self._id = secrets.token_hex(12)
        self._place = f"{linux.machine()} {spawn.address}"  # only this machine's own bridges have the same
        self._status_page = status_page
        self._link = link
        self._pack = header_packer()
        self._nats = Nats(spawn.domain, self._id, urls, credentials, authorities)
        self._nats.on_message, self._nats.on_change = self._receive, self._note_connection
        self._peers = Peers(self._id, self._name, self, self._publish, monotonic())
        self._imports = imports.Imports(os.environ["POOLMGR_ADDRESS"], self._answer_import)
        self._requests: list[
            tuple[Incoming, Header, Payload]
        ] = []  # that have come, and are yet to be started
        self._calls: dict[int, Header] = {}  # this machine's, by attempt
        self._problem: str | None = None
        self._is_ready = self._is_name_taken = self._is_reading = False
        self._stopping = asyncio.Event()
        self._watched = -1
        self._namesake_at = math.inf  # when another machine with this name was last heard

    async def run(self) -> None:
        try:
            await self._nats.connect()
        except Refused:
            raise
        except Error as error:
            self._problem = str(error)
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(it) for it in (self._nats.keep_connected(), self._tick())]
            await asyncio.sleep(_INTRODUCTION if self._peers.max_piece else 0)
            if not self._is_name_taken:
                await self._serve()
            for task in background:
                task.cancel()
        await self._nats.close()
        if self._is_name_taken:
            raise Error(
                f"another machine named {self._name} is running; give this one its own with --machine"
            )

    async def _serve(self) -> None:
        self._is_ready = True
        self._greet(0)
        await self._stopping.wait()
        self._imports.is_closing = True
        self._peers.leave(monotonic())
        await asyncio.sleep(_FAREWELL if self._peers.max_piece else 0)
        while not self._peers.is_idle:
            await asyncio.sleep(_TICK / 10)
        await self._imports.close()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._peers.tick(now := monotonic())
            if now > self._namesake_at + SILENCE:
                self._namesake_at = math.inf
                self._tell({"op": "namesake", "is_there": False})

    # The supervisor.

    def _greet(self, ping: int) -> None:
        """The link's descriptor may be a new one under the same number."""
        loop, last = asyncio.get_running_loop(), self._status_page.attempt[0]
        if self._watched >= 0:
            loop.remove_reader(self._watched)
        self._watched = self._link.transport.fd
        loop.add_reader(self._watched, self._read)
        running = [Unanswered(attempt, call["service"], None) for attempt, call in self._calls.items()]
        hooks = ["got", "cancel", "close"]
        self._tell(headers.make_ready([], [], _SLOTS, hooks, running=running, ping=ping, last=last))
        self._tell({"op": "nats", "problem": self._problem})
        self._peers.repeat_machines()

    def _tell(self, header: Header, payload: Payload = NIL) -> None:
        if self._is_ready:
            self._link.send(header, payload)
            if not self._is_reading and self._link.transport.readable():  # a send can clear ZeroMQ's signal
                asyncio.get_running_loop().call_soon(self._read)

    def _end_call(self, header: Header, payload: Payload = NIL) -> None:
        del self._calls[header["attempt"]]
        self._link.kept.add(header["attempt"], (header, payload))
        self._tell(header, payload)

    def _read(self) -> None:
        transport, self._is_reading = self._link.transport, True
        while transport.readable():
            self._obey(*transport.receive())
        self._is_reading = False

    def _obey(self, header: Header, payload: Payload) -> None:
        op, peers, now = header["op"], self._peers, monotonic()
        if "got" in header:
            self._link.confirm(header["got"])
        if op == "call":
            attempt = self._status_page.attempt[0] = header["attempt"]
            self._calls[attempt] = {key: header[key] for key in ("service", "stream") if key in header}
            peers.call(header["export"][0], attempt, imports.exported(header), payload, now)
        elif op in ("cancel", "close"):
            peers.send(header["attempt"], {"cancel": True}, b"", now)
        elif op == "more":
            peers.send(header["attempt"], {"more": header["count"]}, b"", now)
        elif op == "signal":
            peers.signal(header["machine"], {key: header[key] for key in ("signal", "key", "count")})
        elif op == "advert":
            peers.advertise(header["advert"], now)
        elif op == "event":
            self._broadcast(header["event"], payload)
        elif op == "stop":
            self._stopping.set()
        elif op == "ping":
            for attempt in [attempt for attempt, call in self._calls.items() if "stream" in call]:
                peers.send(attempt, {"cancel": True}, b"", now)
            self._link.repeat_answers()
            self._greet(header.get("id", 0))

    # NATS.

    def _note_connection(self, max_piece: int, problem: str | None) -> None:
        if bool(max_piece) != bool(self._peers.max_piece):
            self._peers.note_connection(max_piece, monotonic())
        if (max_piece or problem) and problem != self._problem:
            self._problem = problem
            self._tell({"op": "nats", "problem": problem})

    def _publish(self, to: str, message: Header) -> None:
        self._nats.publish(to, self._pack(message | {"place": self._place} if to == EVERYONE else message))

    def _broadcast(self, event: str, payload: Payload) -> None:
        """An event that is too large for one message arrives without its data, and so counts as missed."""
        if max_piece := self._peers.max_piece:
            data = payload if len(payload) <= max_piece else b""
            self._publish(EVERYONE, {"from": self._id, "kind": "event", "event": event, "data": data})

    async def _receive(self, data: bytes) -> None:
        try:
            message = unpackb(data)
            if message["kind"] == "event":
                if message["place"] != self._place:
                    self._tell(
                        {"op": "event", "event": messages.event(message["event"])}, bytes(message["data"])
                    )
                return
            if (
                message["kind"] == "heartbeat"
                and message["name"] == self._name
                and message["place"] != self._place
            ):
                self._note_namesake(message)
            self._peers.receive(message, monotonic())
            while self._requests:
                await self._imports.start(*self._requests.pop(0))
        except UNREADABLE as error:
            print(f"warning: a message from NATS makes no sense, and was dropped ({type(error).__name__})")

    def _note_namesake(self, heartbeat: Header) -> None:
        if heartbeat["advert"] is not None and not heartbeat["leaving"]:
            if not self._is_ready:
                self._is_name_taken = True
            self._namesake_at = monotonic()
            self._tell({"op": "namesake", "is_there": True})

    def _answer_import(self, channel: Incoming, header: Header, payload: Payload) -> None:
        self._peers.answer(channel, header, payload, monotonic())

    # The `Local` interface.

    def note_machine(self, name: str, state: MachineState, advert: Header | None) -> None:
        self._tell({"op": "machine", "name": name, "state": state, "advert": advert})

    def note_signal(self, name: str, header: Header) -> None:
        fields = {
            "signal": Signal(header["signal"]),
            "key": str(header["key"]),
            "count": machines.count(header["count"]),
        }
        self._tell({"op": "signal", "machine": name, **fields})

    def note_request(self, channel: Incoming, header: Header, payload: Payload) -> None:
        self._requests.append((channel, header, payload))

    def note_closed(self, channel: Incoming) -> None:
        self._imports.cancel_all(channel)

    def note_returned(self, attempt: int, message: str, *, may_have_begun: bool) -> None:
        self._end_call(machines.make_returned(attempt, message, may_have_begun=may_have_begun))

    def note_answer(self, attempt: int, header: Header, payload: Payload) -> bool:
        if "count" in header:
            self._tell(headers.make_items(attempt, headers.count(header)), payload)
            return False
        try:
            self._end_call(*_for_supervisor(attempt, header, payload))
        except UNREADABLE:
            self.note_returned(attempt, "the other machine's answer cannot be read", may_have_begun=True)
        return True


def _for_supervisor(attempt: int, reply: Any, payload: Payload) -> tuple[Header, Payload]:
    """Turn the reply that another machine gave its bridge into a server's answer."""
    if reply["ok"]:
        fields = {key: it for key, it in headers.read_result_fields(reply).items() if key in ("rcode", "end")}
        return headers.make_reply(attempt) | fields, payload
    code, outcome, message = Code(reply["code"]), Outcome(reply["outcome"]), str(reply["message"])
    if outcome is Outcome.NOT_RUN and code in _REFUSALS:
        return machines.make_returned(
            attempt, message, may_have_begun=False, is_busy=code is Code.TPEBLOCK
        ), NIL
    error = ErrorReply(code, message, headers.rcode(reply), ran=outcome is not Outcome.NOT_RUN)
    return headers.make_error(attempt, error) | {"outcome": outcome}, payload
