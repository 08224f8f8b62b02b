"""Conversations."""

from typing import Any, NamedTuple

from poolmgr.client.conversation import Conversation
from poolmgr.compat.atmi import buffers, calling, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError


class TpEvent(NamedTuple):
    revent: int  # 0 for none
    rcode: int = 0
    data: Any = None


def tpconnect(svc: str, data: Any, flags: int) -> int:
    own, give = context.current(), bool(flags & n.TPRECVONLY)
    if give == bool(flags & n.TPSENDONLY):
        raise n.refusal("TPEINVAL", "pass one of TPSENDONLY and TPRECVONLY")
    calling.start(call := own.request(svc, data, None, op="connect", give=give))
    talk = Conversation(own.client._session(), {"connect": call.id}, my_turn=not give, opening=call)
    own.talks[number := own.descriptor()] = talk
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
    if (talk := context.current().talks.get(cd)) is None:
        raise n.refusal("TPEBADDESC", "no such conversation is open")
    return talk


def _ending(cd: int) -> TpEvent:
    talk = context.current().talks.pop(cd)
    if talk._opening is None:
        return TpEvent(n.TPEV_DISCONIMM)
    talk._session.wait(talk._opening)
    try:
        reply = calling.reply_of(talk._opening)
    except n.XatmiException as error:
        return TpEvent(n.TPEV_SVCERR if error.code == n.TPESVCERR else n.TPEV_DISCONIMM, 0, str(error))
    return TpEvent(n.TPEV_SVCFAIL if reply.rval else n.TPEV_SVCSUCC, reply.rcode, reply.data)
