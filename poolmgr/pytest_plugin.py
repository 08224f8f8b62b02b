"""The `poolmgr_domain` fixture. pytest loads it wherever poolmgr is installed, so it imports lazily."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from poolmgr.testing import Domain


@pytest.fixture
def poolmgr_domain() -> Iterator[Callable[..., Domain]]:
    """Give a function that boots a .ubb file as a `poolmgr.testing.Domain`, until the test ends."""
    from poolmgr.testing import Domain

    with contextlib.ExitStack() as domains:
        yield lambda file, **options: domains.enter_context(Domain(file, **options))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Add the servers' tracebacks to the report of a failing test."""
    if call.excinfo is not None and "poolmgr.testing" in sys.modules:
        from poolmgr.testing import server_tracebacks

        began = time.monotonic() - (time.time() - call.start)
        item.add_report_section(call.when, "server tracebacks", server_tracebacks(began))
