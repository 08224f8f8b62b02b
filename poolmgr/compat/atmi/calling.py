"""A client's calls."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from poolmgr.client.blocking import Pending
from poolmgr.client.call import Call
from poolmgr.compat.atmi import buffers, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.runtime import logs
from poolmgr.wire import headers

_LOOK = 0.002  # seconds between looks for any reply


@dataclass(frozen=True)
class TpReply:
    """It unpacks as (rval, rcode, data). `rval` is 0, or TPESVCFAIL."""

    rval: int
    rcode: int
    data: Any
    cd: int = -1

    def __getitem__(self, index: int) -> Any:
        return (self.rval, self.rcode, self.data)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.rval, self.rcode, self.data))


def tpinit(
    usrname: str | None = None,
    cltname: str | None = None,
    passwd: str | None = None,
    grpname: str | None = None,
    flags: int = 0,
) -> None:
    """The names are only shown by `pclt`. A domain has no passwords: PERM says who may connect."""
    context.current().join(usrname or "", cltname or "")


def tpterm() -> None:
    own = context.current()
    own.leave()
    for talk, _ in own.talks.values():
        with contextlib.suppress(CallError):
            talk.close()
    own.session.close()
    context.replace(context.Context())


def tpcall(svc: str, idata: Any, flags: int = 0) -> TpReply:
    own = context.current()
    if flags & n.TPNOREPLY:
        raise n.refusal("TPEINVAL", "TPNOREPLY is for tpacall")
    call = own.request(svc, idata, own.patience(flags))
    with contextlib.suppress(CallError):
        own.session.exchange(call)
    return reply_of(call)


def tpacall(svc: str, idata: Any, flags: int = 0) -> int:
    """The descriptor for `tpgetrply`, or 0 with TPNOREPLY."""
    own = context.current()
    if flags & n.TPNOREPLY:
        call = own.request(svc, idata, None, headers.send_fields())
        with contextlib.suppress(CallError):
            own.session.exchange(call)
        reply_of(call)
        return 0
    call = own.request(svc, idata, math.inf)
    start(call)
    own.calls[number := own.descriptor()] = call
    return number


def start(call: Call) -> None:
    """ATMI refuses a request when it is sent, not when its reply is asked for."""
    with contextlib.suppress(CallError):
        context.current().session.start_checked(call)
    if call.reply is not None and call.reply.get("outcome") == Outcome.NOT_RUN:
        reply_of(call)


def tpgetrply(cd: int = 0, flags: int = 0) -> TpReply:
    """After TPETIME or TPEBLOCK, the descriptor is still good."""
    own = context.current()
    wanted = own.calls if flags & n.TPGETANY else {cd: own.calls[cd]} if cd in own.calls else {}
    if not wanted:
        raise n.refusal("TPEBADDESC", "no such reply is outstanding")
    until = time.monotonic() + (0 if flags & n.TPNOBLOCK else own.patience(flags) or own.facts()["blocktime"])
    while (
        number := next((number for number, call in wanted.items() if own.session.poll(call)), None)
    ) is None:
        if (left := until - time.monotonic()) <= 0:
            raise n.refusal("TPEBLOCK" if flags & n.TPNOBLOCK else "TPETIME", "the reply has not come")
        with contextlib.suppress(CallError, TimeoutError):
            Pending(own.session, next(iter(wanted.values()))).result(
                None
                if left == math.inf and len(wanted) == 1
                else min(left, _LOOK if len(wanted) > 1 else left)
            )
    return reply_of(own.calls.pop(number), number)


def tpcancel(cd: int) -> None:
    """The request still runs; only its reply is dropped."""
    if context.current().calls.pop(cd, None) is None:
        raise n.refusal("TPEBADDESC", "no such reply is outstanding")


def tpsprio(prio: int, flags: int = 0) -> None:
    if not flags & n.TPABSOLUTE:
        raise n.refusal("TPEINVAL", "poolmgr does not support a relative priority; pass TPABSOLUTE")
    context.current().priority = prio if 1 <= prio <= 100 else 50


def tpsblktime(blktime: int, flags: int) -> None:
    if blktime < 0:
        raise n.refusal("TPEINVAL", "a block time cannot be negative")
    context.current().times[_scope(flags)] = blktime / (1000 if flags & n.TPBLK_MILLISECOND else 1)


def tpgblktime(flags: int) -> int:
    """0 if none is set. With neither TPBLK_NEXT nor TPBLK_ALL, that which the next call would have."""
    own = context.current()
    if flags & (n.TPBLK_NEXT | n.TPBLK_ALL):
        seconds = own.times.get(_scope(flags), 0)
    else:
        seconds = own.times.get(n.TPBLK_NEXT) or own.times.get(n.TPBLK_ALL) or own.facts()["blocktime"]
    return round(seconds * (1000 if flags & n.TPBLK_MILLISECOND else 1))


def userlog(message: str) -> None:
    logs.write(ulog_prefix(), os.path.basename(sys.argv[0]) or "python", str(message))


def ulog_prefix() -> str:
    return os.environ.get("ULOGPFX") or os.path.join(os.environ.get("APPDIR", ""), "ULOG")


def reply_of(call: Call, cd: int = -1) -> TpReply:
    try:
        data = call.result()
    except CallError as error:
        if error.code != Code.TPESVCFAIL:
            raise context.translated(error) from None
        return TpReply(n.TPESVCFAIL, error.rcode, buffers.received(error.data), cd)
    return TpReply(0, (call.reply or {}).get("rcode", 0), buffers.received(data), cd)


def _scope(flags: int) -> int:
    if (scope := flags & (n.TPBLK_NEXT | n.TPBLK_ALL)) not in (n.TPBLK_NEXT, n.TPBLK_ALL):
        raise n.refusal("TPEINVAL", "pass one of TPBLK_NEXT and TPBLK_ALL")
    return scope
