"""Conversations. One is a request that keeps its server, while the two sides take turns to send.

Nothing is buffered: a `say` ends when the other side has heard it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poolmgr.core.model.request import Failure, Request
from poolmgr.core.timers import Timers
from poolmgr.errors import Code, Outcome


class ConversationMessage(NamedTuple):
    payload: Any = None
    turn: bool = False  # the hearer may now send
    over: bool = False


@dataclass(eq=False)
class _Waiting:
    talk: "_Talk"
    caller: Any
    word: ConversationMessage | None  # None for one that waits to hear


@dataclass(eq=False)
class _Talk:
    request: Request
    servers_turn: bool
    waiting: dict[bool, _Waiting] = field(default_factory=dict)  # by whether it is the server


class Conversations:
    def __init__(self, timers: Timers, answer: Callable[[Any, ConversationMessage | Failure], None]) -> None:
        self._timers = timers
        self._answer = answer
        self.open: dict[int, _Talk] = {}  # by the request's id
        self._by_caller: dict[Any, _Waiting] = {}

    def begin(self, request: Request, *, servers_turn: bool) -> None:
        self.open[request.id] = _Talk(request, servers_turn)

    def end(self, request: Request) -> None:
        if talk := self.open.pop(request.id, None):
            for waiting in list(talk.waiting.values()):
                self._release(waiting, ConversationMessage(over=True))

    def withdraw(self, caller: Any) -> None:
        """One side has given up a `say` or a `hear`."""
        if waiting := self._by_caller.get(caller):
            self._release(waiting, Failure(Code.TPEBADDESC, Outcome.NOT_RUN, "it was cancelled"))

    def take_part(
        self,
        number: int | None,
        by_server: bool,
        caller: Any,
        word: ConversationMessage | None,
        deadline: float | None,
        now: float,
    ) -> None:
        """Say `word`, or without one, hear the next."""
        talk = self.open.get(number or 0)
        if talk is None:
            self._answer(caller, ConversationMessage(over=True))
        elif by_server in talk.waiting or (talk.servers_turn == by_server) != (word is not None):
            turn = "is the other side's turn to send" if word else "is this side's turn to send"
            problem = "this side is waiting in it already" if by_server in talk.waiting else f"it {turn}"
            self._answer(caller, Failure(Code.TPEPROTO, Outcome.NOT_RUN, f"in this conversation, {problem}"))
        elif other := talk.waiting.get(not by_server):
            said = word or other.word
            assert said is not None
            talk.servers_turn ^= said.turn
            self._release(other, word or ConversationMessage())
            self._answer(caller, other.word or ConversationMessage())
        else:
            waiting = talk.waiting[by_server] = self._by_caller[caller] = _Waiting(talk, caller, word)
            self._timers.set(
                waiting, now + talk.request.route.blocktime if deadline is None else deadline, self._time_out
            )

    def _time_out(self, waiting: _Waiting, _: float) -> None:
        lack = (
            "no server has taken it"
            if waiting.talk.request.server is None
            else f"the other side has not {'received' if waiting.word else 'sent'} anything"
        )
        self._release(
            waiting, Failure(Code.TPETIME, Outcome.NOT_RUN, f"the time ran out in a conversation: {lack}")
        )

    def _release(self, waiting: _Waiting, answer: ConversationMessage | Failure) -> None:
        talk = waiting.talk
        talk.waiting = {side: it for side, it in talk.waiting.items() if it is not waiting}
        self._timers.clear(waiting)
        self._by_caller.pop(waiting.caller, None)
        self._answer(waiting.caller, answer)
