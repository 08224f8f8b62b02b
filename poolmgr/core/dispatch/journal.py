"""The journal: which server each call of a session was sent to. It is in memory that outlasts a supervisor.

- An attempt is written before it is sent, and erased only if it provably never began. So a call of a known
  session that has no entry never began.
- A call's entries are freed when its client says that it has the answer. Its servers may then drop theirs.
- If an entry cannot be written, the session is closed. The next supervisor then knows nothing about it.
"""

import copy
import struct
from collections.abc import Iterable
from typing import NamedTuple

from poolmgr.core.model.entities import Request, ServerDispatch, Session
from poolmgr.core.shell import JournalMemory

MAX_UNCONFIRMED = 100_000  # calls of one session that have been sent to a server, and not confirmed
# These stand in place of a process, in an entry that overrules the call's earlier ones.
HANDED_OVER = 0  # the request has been passed on, to the next supervisor or to its subscribers
ABANDONED = 1  # the call was failed while it ran, so its server's answer may only acknowledge a cancel
SUBSCRIBED = 2**64 - 2  # the call is a subscription, and the entry counts its events

# A slot is five words. The last is zero while the slot is free. It is written last, so a kill leaves no slot
# half written. An entry has its session's slot, the call's id, the process, the request's id and the attempt.
_SLOT = struct.Struct("5Q")
_WORDS, _IN_USE = 5, 4
_SESSION = 2**64 - 1  # the first word of a session's slot, whose next two are its secret
_SECRET = struct.Struct("2Q")
SECRET_SIZE = _SECRET.size
_FORMAT = 1  # the first word of the first slot; the second counts the waiting sends
_MAX_SLOTS = 800_000  # it doubles no further from here, which is 32 MB
_FIRST_SIZE = 100 * _SLOT.size

_write_slot = _SLOT.pack_into


class Entry(NamedTuple):
    """An attempt that an earlier supervisor wrote down."""

    attempt: int
    session: Session
    call_id: int
    process: int
    request: int
    slot: int


class Journal:
    def __init__(self, first_id: int) -> None:
        self.serial = first_id  # the last number that was given to a request, an attempt or a process
        self._memory: JournalMemory | None = None
        self._words = memoryview(bytearray(_SLOT.size)).cast("Q")
        self._free: list[int] = []  # each slot is known by the index of its first word
        self._waiting_sends: set[Request] = set()

    def load(self, memory: JournalMemory) -> tuple[list[Session], list[Entry], int]:
        """Take over the memory. Return its sessions, its entries in order, and its count of sends."""
        self._memory = memory
        if (view := memory.map(_FIRST_SIZE)) is None:
            return [], [], 0
        words = self._words = view.cast("Q")
        slots = list(self._slots(1)) if words[0] == _FORMAT else []
        sessions = {
            slot: Session(slot, _SECRET.pack(words[slot + 1], words[slot + 2]), is_own=bool(words[slot + 3]))
            for slot in slots
            if words[slot + _IN_USE] and words[slot] == _SESSION
        }
        entries = [
            Entry(
                words[slot + _IN_USE],
                sessions[words[slot]],
                words[slot + 1],
                words[slot + 2],
                words[slot + 3],
                slot,
            )
            for slot in slots
            if words[slot + _IN_USE] and words[slot] in sessions
        ]
        entries.sort(key=lambda entry: entry.attempt)
        in_use = {*sessions, *(entry.slot for entry in entries)}
        for slot in reversed(self._slots(1)):
            if slot not in in_use:
                self._release(slot)
        self.serial = max(
            [self.serial, *(entry.attempt for entry in entries)]
        )  # the clock may have gone back
        waiting_sends = words[1] if words[0] == _FORMAT else 0
        words[0], words[1] = _FORMAT, 0
        return list(sessions.values()), entries, waiting_sends

    def open(self, secret: bytes, *, is_own: bool = False) -> Session | None:
        """Begin a session, unless there is no room."""
        if not (self._free or self._grow()):
            return None
        slot = self._free.pop()
        _write_slot(self._words, 8 * slot, _SESSION, *_SECRET.unpack(secret), is_own, 1)
        return Session(slot, secret, is_own=is_own)

    def close(self, session: Session) -> None:
        if slot := session.slot:
            self._words[slot + _IN_USE] = session.slot = 0
            self.confirm(session, [*session.attempts, *session.sends])
            self._free.append(slot)

    def record(self, request: Request, process: int, confirmed: list[int] | None) -> None:
        """Number a request's next attempt. If the request belongs to a session, write the attempt down."""
        self.serial = attempt = request.attempt = self.serial + 1
        session, call_id = request.session, request.call_id
        if session is None or not session.slot:
            return
        attempts = session.attempts
        if len(attempts) > MAX_UNCONFIRMED or not (self._free or self._grow()):
            self.close(session)
            return
        slot = self._free.pop()
        _write_slot(self._words, 8 * slot, session.slot, call_id, process, request.id, attempt)
        attempts[call_id] = slot, attempt, confirmed, attempts.get(call_id)

    def overrule(self, request: Request, reason: int) -> None:
        self.record(copy.copy(request), reason, None)  # the request keeps the number of its real attempt

    def record_again(self, request: Request, server: ServerDispatch, session: Session, call_id: int) -> None:
        """Write a running request's attempt down for a call of another session."""
        if self._free or self._grow():
            fields = session.slot, call_id, server.process, request.id, request.attempt
            _write_slot(self._words, 8 * self._free.pop(), *fields)
        else:
            self.close(session)

    def mark(self, session: Session | None, call_id: int, reason: int) -> None:
        """Write an entry for a call that goes to no server."""
        self.record(Request("", None, 0, None, session=session, call_id=call_id), reason, None)

    def count_events(self, session: Session | None, call_id: int, count: int) -> None:
        if session is not None and (entry := session.attempts.get(call_id)):
            self._words[entry[0] + 3] = count

    def erase(self, request: Request) -> None:
        """Erase a request's latest attempt, which never began."""
        if request.session is not None:
            self.erase_attempt(request.session, request.call_id, request.attempt)

    def erase_attempt(self, session: Session, call_id: int, attempt: int) -> None:
        latest = session.attempts.get(call_id)
        if latest is not None and latest[1] == attempt:
            self._release(latest[0])
            if latest[3] is None:
                del session.attempts[call_id]
            else:
                session.attempts[call_id] = latest[3]

    def confirm(self, session: Session, call_ids: Iterable[int]) -> None:
        """Free the entries of calls that the client will not ask about again."""
        words, free, attempts, sends = self._words, self._free, session.attempts, session.sends
        for call_id in call_ids:
            entry = attempts.pop(call_id, None)
            while entry is not None:
                slot, attempt, confirmed, entry = entry
                words[slot + _IN_USE] = 0
                free.append(slot)
                if confirmed is not None:
                    confirmed.append(attempt)
            if sends and (send := sends.pop(call_id, None)):
                send.session = None

    def forget_send(self, request: Request) -> None:
        """Let go of a send that has ended, and so of its payload."""
        if request.session is not None:
            request.session.sends.pop(request.call_id, None)

    def count_send(self, request: Request, *, is_waiting: bool) -> None:
        """Keep count of the waiting sends, so that the next supervisor can say how many were lost."""
        if is_waiting:
            self._waiting_sends.add(request)
        else:
            self._waiting_sends.discard(request)
        self._words[1] = len(self._waiting_sends)

    def _slots(self, first: int) -> range:
        return range(first * _WORDS, len(self._words) - _IN_USE, _WORDS)

    def _release(self, slot: int) -> None:
        self._words[slot + _IN_USE] = 0
        self._free.append(slot)

    def _grow(self) -> bool:
        count = len(self._words) // _WORDS
        view = self._memory.map(2 * self._words.nbytes) if self._memory and 1 < count < _MAX_SLOTS else None
        if view is None:
            return False
        self._words = view.cast("Q")
        self._free += reversed(self._slots(count))
        return True
