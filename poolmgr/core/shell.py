"""All that the core asks of the world. No method may call back into the core."""

from typing import Literal, Protocol

from poolmgr.core.model.request import Failure, Request
from poolmgr.core.model.server import Server

Level = Literal["info", "warning", "error"]


class Shell(Protocol):
    def run(self, server: Server, request: Request) -> bool:
        """Hand over a request. False if the server cannot be reached, and so will not run it."""

    def fail(self, request: Request, failure: Failure) -> None:
        """End an accepted request with an error."""

    def start(self, server: Server) -> None:
        """Give the server a process. `Domain.exited` follows in the end, even if there never was one."""

    def stop(self, server: Server, *, ready: bool) -> None:
        """Ask an idle process to exit; one that is not yet `ready` cannot be told by message."""

    def kill(self, server: Server) -> None:
        """End the process now, keeping its stack if it can give one."""

    def restarted(self, server: Server) -> None:
        """A crashed server is being started again: run its RCMD."""

    def remember(self, server: Server) -> None:
        """The server has changed in a way that the next supervisor must know."""

    def shortage(self) -> str | None:
        """Why the host cannot afford another server, if it cannot."""

    def log(self, level: Level, event: str, message: str, **fields: object) -> None: ...
