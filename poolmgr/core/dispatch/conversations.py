"""A conversation is a request that keeps its server while the two sides take turns to send.

Nothing is buffered: a `say` ends when the other side has received it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from poolmgr.core.model.entities import Request
from poolmgr.core.timers import Timers
from poolmgr.core.values import ConversationMessage, Failure
from poolmgr.errors import Code, Outcome


@dataclass(eq=False)
class _Waiting:
    conversation: "_Conversation"
    caller: Any
    message: ConversationMessage | None  # None for a side that waits to receive


@dataclass(eq=False)
class _Conversation:
    request: Request
    servers_turn: bool
    waiting: dict[bool, _Waiting] = field(default_factory=dict)  # by whether it is the server


class Conversations:
    def __init__(self, timers: Timers, answer: Callable[[Any, ConversationMessage | Failure], None]) -> None:
        self._timers = timers
        self._answer = answer
        self.open: dict[int, _Conversation] = {}  # by the request's id
        self._by_caller: dict[Any, _Waiting] = {}

    def begin(self, request: Request, *, servers_turn: bool) -> None:
        self.open[request.id] = _Conversation(request, servers_turn)

    def end(self, request: Request) -> None:
        if conversation := self.open.pop(request.id, None):
            for waiting in list(conversation.waiting.values()):
                self._release(waiting, ConversationMessage(over=True))

    def withdraw(self, caller: Any) -> None:
        """Cancel the `say` or `hear` that a caller is waiting in."""
        if waiting := self._by_caller.get(caller):
            self._release(waiting, Failure(Code.TPEBADDESC, Outcome.NOT_RUN, "it was cancelled"))

    def exchange(
        self,
        number: int | None,
        by_server: bool,
        caller: Any,
        message: ConversationMessage | None,
        deadline: float | None,
        now: float,
    ) -> None:
        """Send `message` in the conversation with this id. Without a message, receive the next one."""
        conversation = self.open.get(number or 0)
        if conversation is None:
            self._answer(caller, ConversationMessage(over=True))
        elif by_server in conversation.waiting or (conversation.servers_turn == by_server) != (
            message is not None
        ):
            turn = "is the other side's turn to send" if message else "is this side's turn to send"
            problem = (
                "this side is waiting in it already" if by_server in conversation.waiting else f"it {turn}"
            )
            self._answer(caller, Failure(Code.TPEPROTO, Outcome.NOT_RUN, f"in this conversation, {problem}"))
        elif other := conversation.waiting.get(not by_server):
            sent = message or other.message
            assert sent is not None
            conversation.servers_turn ^= sent.turn
            self._release(other, message or ConversationMessage())
            self._answer(caller, other.message or ConversationMessage())
        else:
            waiting = conversation.waiting[by_server] = self._by_caller[caller] = _Waiting(
                conversation, caller, message
            )
            self._timers.set(
                waiting,
                now + conversation.request.route.blocktime if deadline is None else deadline,
                self._time_out,
            )

    def _time_out(self, waiting: _Waiting, _: float) -> None:
        lack = (
            "no server has taken it"
            if waiting.conversation.request.server is None
            else f"the other side has not {'received' if waiting.message else 'sent'} anything"
        )
        self._release(
            waiting, Failure(Code.TPETIME, Outcome.NOT_RUN, f"the time ran out in a conversation: {lack}")
        )

    def _release(self, waiting: _Waiting, answer: ConversationMessage | Failure) -> None:
        conversation = waiting.conversation
        conversation.waiting = {side: it for side, it in conversation.waiting.items() if it is not waiting}
        self._timers.clear(waiting)
        self._by_caller.pop(waiting.caller, None)
        self._answer(waiting.caller, answer)
