"""Tuxedo's queues: which exist, which are forwarded to a service, and what follows such a run.

A queue's messages are stored as those of a service named /Q/SPACE/QUEUE. They are claimed only if TMQFORWARD
names the queue, and then run by the service that has the queue's own name.
"""

from dataclasses import replace
from typing import Any

from poolmgr.config.settings import QueueSpace, ServiceSettings, Settings
from poolmgr.core.values import Action, Claim, Failure, QueuedReply, Verdict
from poolmgr.errors import Code, Outcome
from poolmgr.wire.codec import NIL
from poolmgr.wire.queues import DEFAULT_PRIORITY, Envelope, is_queue, read_envelope, stored_name

_NO_DATA = NIL, b"\x80", b"\xa0", b"\xc4\x00"  # in msgpack: nil, and an empty map, string or bytes


class QueueSpaces:
    def __init__(self, settings: Settings) -> None:
        self._spaces = settings.messages.queue_spaces if settings.messages else ()
        self._forwarded = {
            stored_name(space.name, queue.name): (space, queue)
            for space in self._spaces
            for queue in space.forwarded
        }

    def find(self, space_name: str, queue: str) -> str | Failure:
        """Return a queue's stored name. A missing space is TPENOENT, and a missing queue is TPEINVAL."""
        space = next((it for it in self._spaces if space_name in (it.name, *it.aliases)), None)
        if space is None:
            entry = f'TMQUEUE CLOPT="-s {space_name}:TMQUEUE"'
            problem = f"there is no queue space {space_name}; add {entry} to *SERVERS"
            return Failure(Code.TPENOENT, Outcome.NOT_RUN, problem)
        if not space.has_queue(queue):
            problem = f"{space_name} has no queue {queue}; create it with qmadmin, and reload the domain"
            return Failure(Code.TPEINVAL, Outcome.NOT_RUN, problem)
        return stored_name(space.name, queue)

    def exists(self, name: str) -> bool:
        return self._split(name) is not None

    def service_of(self, name: str) -> str | None:
        """Return the service that runs the messages stored under a name, if any does."""
        if not is_queue(name):
            return name
        return self._forwarded[name][1].name if name in self._forwarded else None

    def rank(self, name: str, priority: int | None) -> int:
        """Return the priority by which a message takes its place in a queue."""
        found = self._split(name)
        defined = found and found[0].queue(found[1])
        return DEFAULT_PRIORITY if defined and not defined.by_priority else priority or DEFAULT_PRIORITY

    def settings_of(self, name: str, service: ServiceSettings) -> ServiceSettings:
        """The retries that qmadmin has given a queue replace those of its service."""
        found = self._split(name)
        defined = found and found[0].queue(found[1])
        changes: dict[str, Any] = (
            {"message_retries": defined.retries, "retry_delay": defined.retry_delay} if defined else {}
        )
        return replace(service, priority=DEFAULT_PRIORITY, **changes)

    def amend(
        self,
        verdict: Verdict,
        claim: Claim,
        failure: Failure | None,
        service: ServiceSettings,
        reply: tuple[int, Any],
    ) -> Verdict:
        """Apply TMQFORWARD's rules to the verdict on a queue's message. `reply` is an rcode and a payload."""
        if claim.service not in self._forwarded or verdict.action is Action.RELEASE:
            return verdict
        space, queue = self._forwarded[claim.service]
        envelope = read_envelope(claim.headers.get("envelope", {}))
        if failure is None:
            return verdict._replace(reply=_reply(space, envelope.reply_queue, envelope, *reply))
        notice = _reply(space, envelope.failure_queue, envelope, *reply)
        is_returned = failure.code is Code.TPESVCFAIL
        if claim.attempt <= service.message_retries:
            if is_returned and queue.drops_failures and reply[1] not in _NO_DATA:
                return Verdict(claim.id, Action.DONE, reply=notice)
            if is_returned or verdict.action is Action.RETRY:
                return verdict._replace(action=Action.RETRY, delay=service.retry_delay)
        errors = space.definition.error_queue if space.definition else ""
        moves = errors and errors != queue.name and space.has_queue(errors)
        return verdict._replace(reply=notice, move_to=stored_name(space.name, errors) if moves else None)

    def _split(self, name: str) -> tuple[QueueSpace, str] | None:
        for space in self._spaces:
            queue = name.removeprefix(stored_name(space.name, ""))
            if queue != name and space.has_queue(queue):
                return space, queue
        return None


def _reply(
    space: QueueSpace, queue: str | None, request: Envelope, rcode: int, payload: Any
) -> QueuedReply | None:
    if queue is None or not space.has_queue(queue):
        return None
    envelope = Envelope(corrid=request.corrid, urcode=rcode)
    return QueuedReply(stored_name(space.name, queue), envelope._asdict(), bytes(payload))
