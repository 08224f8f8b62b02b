"""What the agent and the runner share as servers."""

import contextlib
from collections.abc import Iterator

from poolmgr.errors import Error
from poolmgr.server.program import Unservable


def service_of(agent: str) -> str:
    """What its runners offer."""
    return f"RUN_{agent}"


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """A mistake in the configuration fails the start with its message, and no traceback."""
    try:
        yield
    except Error as error:
        raise Unservable(str(error)) from None
