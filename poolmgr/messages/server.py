"""The system server of durable messages. It speaks the server protocol itself, in one thread.

It stores the data of the calls that it gets. Once the supervisor has granted it that, it also claims
messages, hands them to the supervisor, and stores the verdict on each. A dequeue that watches a queue is kept
unanswered until a cycle finds a message, or for a second at most.
"""

import contextlib
import math
import os
import select
import time
from typing import NamedTuple

from poolmgr.core.values import STORE_SERVICE, DeliveryTerms, QueuedReply, StoredCounts, Verdict
from poolmgr.errors import Code, Error
from poolmgr.messages.cycle import CommitInDoubt, Committed, Cycle
from poolmgr.messages.leases import Lease, register
from poolmgr.messages.schema import Database
from poolmgr.messages.table import KEY_BUSY
from poolmgr.runtime import linux
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.runtime.status_page import StatusPage
from poolmgr.server.link import SharedLink
from poolmgr.server.loader import StartupError
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import ChangeListener
from poolmgr.wire import headers
from poolmgr.wire.codec import NIL, Header, Payload, encode
from poolmgr.wire.headers import ErrorReply
from poolmgr.wire.messages import Claimed, read_order
from poolmgr.wire.queues import Dequeue, read_dequeue
from poolmgr.wire.transport import Message

_SLOTS = 1000  # sends that one flush can store
_MAX_WATCHES = _SLOTS // 2
_MAX_INTAKE_BYTES = _MAX_DELIVERY_BYTES = 2**23  # at a time, unless one message is larger
_RETRY_DELAY = 0.5
_LAST_WAIT = 2.0  # seconds for the verdicts that are on their way when a shutdown stops this server
_FULL = ErrorReply(
    Code.TPELIMIT,
    "durable messages have used up MAXMESSAGEBYTES or the disk; delete dead ones, or make room",
    ran=False,
)


class _Reader(NamedTuple):
    call: Header
    wanted: Dequeue
    until: float  # when a watch is answered, even if there is no message


_KEY_BUSY = ErrorReply(Code.TPEBLOCK, "a transaction that is still open has enqueued the same key", ran=False)


def serve(spawn: SpawnRequest, status_page: StatusPage) -> None:
    """A database that is down does not fail the start, so that calls go on. One that refuses does."""
    os.umask(os.umask(0) | 0o007)  # An SQLite file holds the application's data.
    try:
        database = Database(spawn.launch.args[0])
        with database.writing() as transaction:
            register(transaction, spawn.domain)
    except Error as error:
        if isinstance(error, DatabaseRefused) or not isinstance(error, Unavailable):
            raise StartupError(str(error)) from None
    with (
        contextlib.closing(SharedLink(spawn)) as link,
        contextlib.closing(ChangeListener(database)) as listener,
    ):
        MessageServer(spawn, status_page, link, listener, Cycle(database, spawn.domain)).run()
    database.close()


class MessageServer:
    def __init__(
        self,
        spawn: SpawnRequest,
        status_page: StatusPage,
        link: SharedLink,
        listener: ChangeListener,
        cycle: Cycle,
    ) -> None:
        self._spawn = spawn
        self._status_page = status_page
        self._link = link
        self._listener = listener
        self._cycle = cycle
        self._intake: list[Message] = []
        self._readers: list[_Reader] = []
        self._has_news = False  # there is a reason to run a cycle
        self._stop_by = math.inf
        self._retry_at = 0.0
        self._counts: dict[str, StoredCounts] = {}

    def run(self) -> None:
        self._send_ready(0)
        cycle = self._cycle
        while True:
            self._wait()
            self._read()
            now = time.monotonic()
            if self._has_requests or (now >= self._retry_at and (self._has_news or now >= cycle.due_at)):
                self._run_cycle()
            self._end_watches(now if self._stop_by == math.inf else math.inf)
            if now >= self._stop_by or (self._stop_by != math.inf and not cycle.awaits_last_verdicts):
                return

    @property
    def _has_requests(self) -> bool:
        return bool(self._intake) or any(reader.wanted.watch is None for reader in self._readers)

    def _wait(self) -> None:
        transport, listener = self._link.transport, self._listener
        due = min(max(0.0 if self._has_news else self._cycle.due_at, self._retry_at), self._stop_by)
        due = min([due, *(reader.until for reader in self._readers)])
        timeout = 0.0 if transport.readable() else min(max(0.0, due - time.monotonic()), 60.0)
        if set(select.select([transport.fd, *listener.fds], [], [], timeout)[0]) - {transport.fd}:
            listener.listen()
            self._cycle.note_change()

    def _read(self) -> None:
        transport, size = self._link.transport, 0
        while size < _MAX_INTAKE_BYTES and transport.readable():
            header, payload = transport.receive()
            size += len(payload) + 1000
            if "got" in header:
                self._link.confirm(header["got"])
            if header["op"] == "call":
                self._accept(header, payload)
            else:
                self._obey(header, payload)

    def _accept(self, call: Header, payload: Payload) -> None:
        self._status_page.attempt[0] = call["attempt"]
        if "dequeue" in call:
            wanted = read_dequeue(call["dequeue"])
            wait = wanted.watch if wanted.watch and len(self._readers) < _MAX_WATCHES else 0.0
            self._readers.append(_Reader(call, wanted, time.monotonic() + wait))
            self._has_news = True
        elif "store" not in call:
            self._fail([call], ErrorReply(Code.TPENOENT, f"{STORE_SERVICE} cannot be called", ran=False))
        elif call["deadline"] is not None and call["deadline"] <= time.monotonic():
            self._fail(
                [call], ErrorReply(Code.TPETIME, "its deadline passed before it was stored", ran=False)
            )
        else:
            self._intake.append((call, payload))

    def _obey(self, command: Header, payload: Payload) -> None:
        cycle, op = self._cycle, command["op"]
        self._has_news |= op in ("verdicts", "terms", "grant")
        if op == "verdicts":
            size = len(Verdict._fields)
            for fields in command["verdicts"]:
                verdict = Verdict(*fields[:size])
                if verdict.reply:
                    verdict = verdict._replace(reply=QueuedReply(*verdict.reply[:2], bytes(payload)))
                cycle.verdicts[verdict.claim] = verdict
        elif op == "terms":
            size = len(DeliveryTerms._fields)
            cycle.terms |= {name: DeliveryTerms(*fields[:size]) for name, fields in command["terms"].items()}
            cycle.max_bytes = command["max_bytes"]
        elif op == "grant":
            place = f"{linux.machine()} {self._spawn.address}"
            cycle.deliver_as(Lease(self._spawn.domain, command["holder"], place))
        elif op == "stop":
            self._stop_by, self._retry_at = time.monotonic() + _LAST_WAIT, 0.0
        elif op == "ping":  # it comes from a new supervisor, which has granted nothing yet
            cycle.deliver_as(None)
            cycle.terms.clear()
            if self._has_requests:
                self._run_cycle()
            self._end_watches(math.inf)
            self._link.repeat_answers()
            self._send_ready(command.get("id", 0))

    def _run_cycle(self) -> None:
        intake, self._intake, self._has_news = self._intake, [], False
        orders = [(read_order(call["store"]), payload) for call, payload in intake]
        readers, self._readers = self._readers, []
        dequeues = [reader.wanted for reader in readers]
        if not self._listener.fds and time.monotonic() >= self._retry_at:
            self._listener.listen()
        may_claim = self._stop_by == math.inf
        try:
            try:
                committed = self._cycle.run(orders, dequeues, may_claim=may_claim)
            except Unavailable as error:
                if isinstance(error, CommitInDoubt) or self._retry_at:
                    raise
                # The connection may have been stale.
                committed = self._cycle.run(orders, dequeues, may_claim=may_claim)
        except Error as error:
            ran = isinstance(error, CommitInDoubt)
            self._readers = [reader for reader in readers if reader.wanted.watch is not None]
            takes = [reader.call for reader in readers if reader.wanted.watch is None]
            self._fail([call for call, _ in intake] + takes, ErrorReply(Code.TPESYSTEM, str(error), ran=ran))
            self._retry_at, self._has_news = time.monotonic() + _RETRY_DELAY, True
            self._deliver({"counts": self._counts, "problem": str(error)})
            return
        self._retry_at, self._counts = 0.0, committed.counts
        self._hand_over(committed)
        stored: list[tuple[int, Payload]] = []
        for (call, _), (order, _), number in zip(intake, orders, committed.numbers, strict=True):
            if number is None:
                self._fail([call], _FULL)
            elif number == KEY_BUSY:
                self._fail([call], _KEY_BUSY)
            elif order.publish:
                self._link.answer([(headers.make_reply(call["attempt"]) | {"published": True}, NIL)])
            else:
                stored.append((call["attempt"], encode(number)))
        self._answer_together(stored)
        for reader, found in zip(readers, committed.found, strict=True):
            if found is False:
                self._readers.append(reader)
            else:
                self._link.answer([(headers.make_reply(reader.call["attempt"]), encode(found))])

    def _answer_together(self, results: list[tuple[int, Payload]]) -> None:
        for attempt, payload in results:
            self._link.kept.add(attempt, (headers.make_reply(attempt), payload))
        if results:
            self._link.send({"op": "replies", "results": results})

    def _end_watches(self, now: float) -> None:
        if over := [reader.call for reader in self._readers if reader.until <= now]:
            self._readers = [reader for reader in self._readers if reader.until > now]
            self._link.answer((headers.make_reply(call["attempt"]), encode(False)) for call in over)

    def _hand_over(self, committed: Committed) -> None:
        """Send the claims in order, in as few messages as their size allows."""
        fields: Header = {"settled": committed.settled}
        part: list[tuple[Claimed, bytes]] = []
        size = 0
        for claimed, payload in committed.claimed:
            if part and size + claimed.size > _MAX_DELIVERY_BYTES:
                self._deliver(fields, part)
                fields, part, size = {}, [], 0
            part.append((claimed, payload))
            size += claimed.size + 2000  # this keeps the header within its limit too
        if committed.has_all_claims:
            fields["claims"] = [claimed.id for claimed, _ in committed.claimed]
        self._deliver(fields | {"counts": committed.counts}, part)

    def _deliver(self, fields: Header, part: list[tuple[Claimed, bytes]] | None = None) -> None:
        if self._cycle.is_delivering:
            header = {"op": "deliver", "messages": [claimed for claimed, _ in part or ()], **fields}
            self._link.send(header, b"".join(payload for _, payload in part or ()))

    def _fail(self, calls: list[Header], error: ErrorReply) -> None:
        self._link.answer((headers.make_error(call["attempt"], error), NIL) for call in calls)

    def _send_ready(self, ping: int) -> None:
        last = self._status_page.attempt[0]
        self._link.send(headers.make_ready([STORE_SERVICE], [], _SLOTS, ["got"], ping=ping, last=last))
