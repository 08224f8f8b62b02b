"""Conversations."""

from typing import Any, NamedTuple

from poolmgr.client.conversation import Conversation
from poolmgr.compat.atmi import buffers, calling, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError
from poolmgr.wire import headers


class TpEvent(NamedTuple):
    revent: int  # 0 for none
    rcode: int = 0
    data: Any = None


def tpconnect(svc: str, data: Any, flags: int) -> int:
    own, give = context.current(), bool(flags & n.TPRECVONLY)
    if give == bool(flags & n.TPSENDONLY):
        raise n.refusal("TPEINVAL", "pass one of TPSENDONLY and TPRECVONLY")
    calling.start(call := own.request(svc, data, None, headers.connect_fields(give)))
    talk = Conversation(own.session, {"connect": call.id}, my_turn=not give, opening=call)
    own.talks[number := own.descriptor()] = talk, call
    return number


def tpsend(cd: int, data: Any, flags: int = 0) -> TpEvent:
    """With TPRECVONLY, it becomes the other side's turn."""
    try:
        _talk(cd, flags).send(
            buffers.sent(data), give=bool(flags & n.TPRECVONLY), timeout=context.current().patience(flags)
        )
    except EOFError:
        return _ending(cd)
    except CallError as error:
        raise context.translated(error) from None
    return TpEvent(0)


def tprecv(cd: int, flags: int = 0) -> TpEvent:
    talk = _talk(cd, flags)
    try:
        data = talk.receive(context.current().patience(flags))
    except EOFError:
        return _ending(cd)
    except CallError as error:
        raise context.translated(error) from None
    return TpEvent(n.TPEV_SENDONLY * talk.my_turn, 0, buffers.received(data))


def tpdiscon(cd: int) -> None:
    try:
        _talk(cd, 0).close()
    except CallError as error:
        raise n.refusal("TPEBADDESC", error.message) from None
    del context.current().talks[cd]


def _talk(cd: int, flags: int) -> Conversation:
    if flags & n.TPNOBLOCK:
        raise n.refusal("TPEINVAL", "poolmgr does not support TPNOBLOCK in a conversation")
    if cd not in context.current().talks:
        raise n.refusal("TPEBADDESC", "no such conversation is open")
    return context.current().talks[cd][0]


def _ending(cd: int) -> TpEvent:
    _, opening = context.current().talks.pop(cd)
    if opening is None:
        return TpEvent(n.TPEV_DISCONIMM)
    context.current().session.wait(opening)
    try:
        reply = calling.reply_of(opening)
    except n.XatmiException as error:
        return TpEvent(n.TPEV_SVCERR if error.code == n.TPESVCERR else n.TPEV_DISCONIMM, 0, str(error))
    return TpEvent(n.TPEV_SVCFAIL if reply.rval else n.TPEV_SVCSUCC, reply.rcode, reply.data)
