"""Draws `poolmgr top` with rich, and restores the terminal however the command ends or is suspended."""

import contextlib
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterable
from typing import Self

from rich.console import Console, Group
from rich.control import Control
from rich.screen import Screen
from rich.text import Text

from poolmgr.cli.observe.top.frame import Line, encodable
from poolmgr.cli.output import one_line


def styled(line: Line, width: int) -> Text:
    """Return a line with each field cut or padded to its width, and the whole cut to the terminal's."""
    parts = []
    for field in line:
        parts.append(part := Text(one_line(field.text), field.style, overflow="ellipsis"))
        part.align(field.align, field.width or part.cell_len)
    text = Text(" ").join(parts)
    text.rstrip()
    text.truncate(width, overflow="ellipsis")
    text.plain = encodable(text.plain)
    return text


class FullScreen:
    """The terminal's alternate screen, with no cursor, and with keys read as they are pressed."""

    def __enter__(self) -> Self:
        self._console = Console(force_terminal=True)
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._wakeup_read, self._wakeup_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup_write)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: sys.exit(0))
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._take_over()
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()
        signal.set_wakeup_fd(-1)
        os.close(self._wakeup_read)
        os.close(self._wakeup_write)

    @property
    def size(self) -> tuple[int, int]:
        """The terminal's width and height. A serial line may report zeros."""
        width, height = os.get_terminal_size()
        return width or 80, height or 24

    def draw(self, lines: Iterable[Line]) -> None:
        self._console.size = width, _ = self.size
        screen = Screen(Group(*(styled(line, width) for line in lines)))
        # Ctrl-Z must wait, since its handler cannot write while rich is writing.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        self._console.print(Control.home(), screen, end="")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])

    def wait(self, seconds: float) -> bool:
        """Wait until the time is up, a key is pressed or the size changes. Return False if the user quits."""
        ready = select.select([self._wakeup_read, *[0] * bool(self._modes)], [], [], max(0.0, seconds))[0]
        if self._wakeup_read in ready:
            os.read(self._wakeup_read, 1024)
        if 0 not in ready:
            return True
        try:
            keys = os.read(0, 1024)
        except OSError:
            return False
        return bool(keys) and b"q" not in keys.lower()

    def _take_over(self) -> None:
        if self._modes:
            tty.setcbreak(0, termios.TCSADRAIN)
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)

    def _restore(self) -> None:
        if not self._console.is_alt_screen:  # The command was ended while suspended.
            return
        with contextlib.suppress(OSError, termios.error):  # The terminal may have gone.
            if self._modes:
                termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
            self._console.show_cursor(True)
            self._console.set_alt_screen(False)

    def _suspend(self, *_: object) -> None:
        self._restore()
        os.kill(os.getpid(), signal.SIGSTOP)
        self._take_over()
