"""ATMI's calls for conversations."""

from typing import Any, NamedTuple

from poolmgr.client.conversation import Conversation
from poolmgr.compat.atmi import buffers, calling, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError
from poolmgr.wire import headers


class TpEvent(NamedTuple):
    revent: int  # 0 if there is no event
    rcode: int = 0
    data: Any = None


def tpconnect(svc: str, data: Any, flags: int) -> int:
    state, give = context.current(), bool(flags & n.TPRECVONLY)
    if give == bool(flags & n.TPSENDONLY):
        raise n.refusal("TPEINVAL", "pass one of TPSENDONLY and TPRECVONLY")
    calling.start(call := state.request(svc, data, None, headers.connect_fields(give)))
    conversation = Conversation(state.session, {"connect": call.id}, my_turn=not give, opening=call)
    state.conversations[number := state.descriptor()] = conversation, call
    return number


def tpsend(cd: int, data: Any, flags: int = 0) -> TpEvent:
    """Send a message. With TPRECVONLY, it becomes the other side's turn."""
    conversation, give = _lookup(cd, flags), bool(flags & n.TPRECVONLY)
    try:
        conversation.send(buffers.sent(data), give=give, timeout=context.current().timeout_for(flags))
    except EOFError:
        return _final_event(cd)
    except CallError as error:
        raise n.refusal(error.code, error.message) from None
    return TpEvent(0)


def tprecv(cd: int, flags: int = 0) -> TpEvent:
    conversation = _lookup(cd, flags)
    try:
        data = conversation.receive(context.current().timeout_for(flags))
    except EOFError:
        return _final_event(cd)
    except CallError as error:
        raise n.refusal(error.code, error.message) from None
    return TpEvent(n.TPEV_SENDONLY * conversation.my_turn, 0, buffers.received(data))


def tpdiscon(cd: int) -> None:
    try:
        _lookup(cd, 0).close()
    except CallError as error:
        raise n.refusal("TPEBADDESC", error.message) from None
    del context.current().conversations[cd]


def _lookup(cd: int, flags: int) -> Conversation:
    if flags & n.TPNOBLOCK:
        raise n.refusal("TPEINVAL", "poolmgr does not support TPNOBLOCK in a conversation")
    if cd not in context.current().conversations:
        raise n.refusal("TPEBADDESC", "no such conversation is open")
    return context.current().conversations[cd][0]


def _final_event(cd: int) -> TpEvent:
    """Forget a conversation that is over, and return the event that says how it ended."""
    _, opening = context.current().conversations.pop(cd)
    if opening is None:
        return TpEvent(n.TPEV_DISCONIMM)
    context.current().session.wait(opening)
    try:
        reply = calling.reply_of(opening)
    except n.XatmiException as error:
        return TpEvent(n.TPEV_SVCERR if error.code == n.TPESVCERR else n.TPEV_DISCONIMM, 0, str(error))
    return TpEvent(n.TPEV_SVCFAIL if reply.rval else n.TPEV_SVCSUCC, reply.rcode, reply.data)
