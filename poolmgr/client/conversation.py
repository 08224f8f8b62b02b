"""One side of a conversation, in which a caller and a service exchange several messages."""

import os
from typing import Any

from poolmgr.client.call import Call
from poolmgr.client.connector import Connector
from poolmgr.client.session import ClientSession, SessionsByPid
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.wire import headers
from poolmgr.wire.codec import Header

_server_sessions = SessionsByPid(Connector(None))


class Conversation:
    """A conversation, in which the two sides take turns to send.

    Once it is over, `send` and `receive` raise EOFError.
    """

    def __init__(
        self, session: ClientSession, key: Header, *, my_turn: bool, opening: Call | None = None
    ) -> None:
        self.my_turn = my_turn
        self._session, self._key, self._opening = session, key, opening

    def send(self, data: Any, *, give: bool = False, timeout: float | None = None) -> None:
        """Send a message, and return once the other side has received it. `give` hands over the turn."""
        self._exchange(Call.for_supervisor(headers.say_fields(self._key, give), data, timeout))
        self.my_turn = not give

    def receive(self, timeout: float | None = None) -> Any:
        call = Call.for_supervisor(headers.hear_fields(self._key), None, timeout)
        data, self.my_turn = self._exchange(call)
        return data

    def result(self) -> Any:
        """Return what the service returned, or raise CallError. Only the caller may use this."""
        opening = self._opening_call()
        self._session.wait(opening)
        return opening.result()

    def close(self) -> None:
        """End the conversation, if it is not over. Only the caller may use this."""
        self._session.send_control("cancel", self._opening_call())

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _opening_call(self) -> Call:
        if self._opening is None:
            raise CallError(Code.TPEPROTO, Outcome.NOT_RUN, "a service ends its conversation by returning")
        return self._opening

    def _exchange(self, call: Call) -> tuple[Any, bool]:
        return turn_result(call, self._session.exchange(call))


def turn_result(call: Call, data: Any) -> tuple[Any, bool]:
    """Return the data of an answered `say` or `hear`, and whether it is now this side's turn."""
    assert call.reply is not None
    if call.reply["over"]:
        raise EOFError("the conversation is over")
    return data, call.reply["turn"]


def server_side(header: Header) -> Conversation:
    """Return the server's side of the conversation that a call with this header has opened."""
    return Conversation(_server_sessions[os.getpid()], {"request": header["request"]}, my_turn=header["turn"])
