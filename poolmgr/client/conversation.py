"""One side of a conversation."""

import os
from typing import Any

from poolmgr.client.call import Call
from poolmgr.client.connector import Connector
from poolmgr.client.session import Session, Sessions
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.wire import headers
from poolmgr.wire.codec import Header

_server_sessions = Sessions(Connector(None))


class Conversation:
    """The two sides take turns. A send returns once the other side has received it.

    Once it is over, `send` and `receive` raise EOFError.
    """

    def __init__(self, session: Session, key: Header, *, my_turn: bool, opening: Call | None = None) -> None:
        self.my_turn = my_turn
        self._session, self._key, self._opening = session, key, opening

    def send(self, data: Any, *, give: bool = False, timeout: float | None = None) -> None:
        """With `give`, it becomes the other side's turn."""
        self._exchange(Call.for_supervisor(headers.say_fields(self._key, give), data, timeout))
        self.my_turn = not give

    def receive(self, timeout: float | None = None) -> Any:
        data, reply = self._exchange(Call.for_supervisor(headers.hear_fields(self._key), None, timeout))
        self.my_turn = reply["turn"]
        return data

    def result(self) -> Any:
        """For the caller: what the service returned, or CallError."""
        opening = self._own()
        self._session.wait(opening)
        return opening.result()

    def close(self) -> None:
        """For the caller: end it, if it is not over."""
        self._session.send_control("cancel", self._own())

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own(self) -> Call:
        if self._opening is None:
            raise CallError(Code.TPEPROTO, Outcome.NOT_RUN, "a service ends its conversation by returning")
        return self._opening

    def _exchange(self, call: Call) -> tuple[Any, Header]:
        data = self._session.exchange(call)
        assert call.reply is not None
        if call.reply["over"]:
            raise EOFError("the conversation is over")
        return data, call.reply


def server_side(header: Header) -> Conversation:
    """Return the server's side of the conversation that a call with this header has opened."""
    return Conversation(_server_sessions[os.getpid()], {"request": header["request"]}, my_turn=header["turn"])
