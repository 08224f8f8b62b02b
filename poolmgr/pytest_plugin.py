"""The `poolmgr_domain` fixture. pytest loads it wherever poolmgr is installed, so it imports lazily."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from poolmgr.testing import Domain


@pytest.fixture
def poolmgr_domain() -> Iterator[Callable[[str | os.PathLike[str]], Domain]]:
    """Give a function that boots a .ubb file as a `poolmgr.testing.Domain`, until the test ends."""
    from poolmgr.testing import Domain

    with contextlib.ExitStack() as domains:
        yield lambda file: domains.enter_context(Domain(file))
