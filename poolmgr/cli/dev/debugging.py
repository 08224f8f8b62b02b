"""The settings and the terminal for `poolmgr dev --debug`."""

import contextlib
import termios
from collections.abc import Iterator
from dataclasses import replace

from poolmgr.config.settings import Settings

_DEBUG_LIMIT = 7 * 24 * 3600.0  # takes the place of the time limits that cannot be turned off


def for_debugging(settings: Settings, name: str, terminal: str) -> Settings:
    """Give an entry a single server, on the terminal.

    Every service loses its time limits, since any of them may be waiting for that server.
    """
    entry = settings.entries_named(name)[0]
    debugged = replace(
        entry,
        min=1,
        max=1,
        spawn=None,
        target_wait=None,
        recycle=None,
        max_rss=None,
        start_wait=_DEBUG_LIMIT,
        stop_wait=_DEBUG_LIMIT,
        launch=replace(entry.launch, terminal=terminal, stdout=None, stderr=None),
    )
    return replace(
        settings,
        entries=tuple(
            debugged if it is entry else replace(it, start_wait=_DEBUG_LIMIT) for it in settings.entries
        ),
        blocktime=_DEBUG_LIMIT,
        services=tuple(replace(it, timeout=None, blocktime=None) for it in settings.services),
        unlisted=replace(settings.unlisted, timeout=None, blocktime=None),
    )


@contextlib.contextmanager
def restoring_terminal() -> Iterator[None]:
    """Restore the terminal's modes after the block. A debugger that is killed leaves echo turned off."""
    modes = termios.tcgetattr(0)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(0, termios.TCSANOW, modes)
