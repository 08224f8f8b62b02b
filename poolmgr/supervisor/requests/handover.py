"""Passes on, in an upgrade, the requests that no client would send again.

Those are the sends, and the calls of clients that have gone. The old supervisor writes them to a file in
memory, as the calls of one session. The new one resubmits them, as that session's client would.
The file also has the large payloads of other waiting calls, since their clients may not have kept them.
"""

import os

import msgpack

from poolmgr.core.domain import SECRET_SIZE, Domain
from poolmgr.core.shell import RequestView, Shell
from poolmgr.core.values import Failure, Resent
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.supervisor.requests.replies import STORED
from poolmgr.supervisor.requests.sessions import Sessions
from poolmgr.wire.headers import ALWAYS_KEPT

_REPLACED = Failure(Code.TPESYSTEM, Outcome.NOT_RUN, "the supervisor is being upgraded; send it again")


def hand_over(fd: int, domain: Domain, sessions: Sessions, shell: Shell, now: float) -> None:
    """The waiting calls of a client that is there but has no session are refused, so that it knows."""
    requests: list[RequestView] = []
    payloads = []
    for request, is_running in domain.unfinished(now):
        if request.caller and request.caller[0] is STORED:  # the system server offers it again
            continue
        if request.caller is None or not sessions.is_present(request.caller[0]):
            if request.caller is None or not (request.conversational or "stream" in (request.headers or ())):
                requests.append(request)
        elif not is_running and request.session is None:
            shell.fail(request, _REPLACED._replace(outcome=request.outcome_if_not_started))
        elif not is_running and len(request.payload) > ALWAYS_KEPT:
            payloads.append((domain.secret_of(request.session), request.call_id, request.payload))
    if not (requests or payloads):
        return
    secret = os.urandom(SECRET_SIZE)
    try:
        with open(fd, "wb", closefd=False) as file:
            file.seek(0)
            file.write(msgpack.packb((secret, payloads)))
            for it in requests:
                options = it.deadline, it.requested_priority, it.route_value, it.headers
                file.write(msgpack.packb((it.service, it.payload, options, it.queue_name)))
        problem = None if domain.hand_over(requests, secret) else "the journal has no room"
    except OSError as error:
        problem = error.strerror
    if problem:
        os.ftruncate(fd, 0)
        message = f"{len(requests)} request(s) cannot be passed to the next supervisor: {problem}"
        shell.log("error", "sends_lost", message, count=len(requests))


def take_over(fd: int, domain: Domain, sessions: Sessions, shell: Shell, now: float) -> None:
    with open(fd, "rb", closefd=False) as file:
        file.seek(0)
        (secret, payloads), *requests = list(msgpack.Unpacker(file, max_buffer_size=0)) or [(b"", [])]
    os.ftruncate(fd, 0)
    sessions.payloads = {(owner, call_id): payload for owner, call_id, payload in payloads}
    if (session := domain.resume_session(secret)) is None:
        return
    for number, (service, payload, (deadline, priority, value, headers), queue, *_) in enumerate(requests):
        options = deadline, priority, value, headers
        resent = Resent(service, payload, len(payload), None, *options, None, session, number, 0.0)
        if isinstance(failure := domain.resubmit(resent, now), Failure) and not domain.park(
            resent, queue, now
        ):
            shell.log("warning", "send_failed", f"a send to {service} ended with {CallError(*failure)}")
    domain.close_session(session)
