"""pytest loads this by itself wherever poolmgr is installed, so it imports nothing until it is used."""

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
    """Call it with a .ubb file to get a `poolmgr.testing.Domain` that lasts until the test ends."""
    from poolmgr.testing import Domain

    with contextlib.ExitStack() as domains:
        yield lambda file: domains.enter_context(Domain(file))
