"""A terminal that is taken over, and given back however the command ends or is suspended."""

import contextlib
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterable
from typing import Any, Self

from poolmgr.cli.observe.top.cells import ASCII

# The alternate screen, with no cursor and no wrapping.
_TAKE, _GIVE_BACK = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT


def write(text: str) -> None:
    encoding = sys.stdout.encoding
    if not encoding.lower().startswith("utf"):
        text = text.translate(ASCII)
    data = text.encode(encoding, "replace")
    while data:  # unbuffered, since a signal's handler may write too
        data = data[os.write(1, data) :]


class Screen:
    def __enter__(self) -> Self:
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._taken = False
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker)
        for ending in _ENDINGS:
            signal.signal(ending, lambda *_: sys.exit(0))
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()
        signal.set_wakeup_fd(-1)
        os.close(self._woken)
        os.close(self._waker)

    @property
    def size(self) -> tuple[int, int]:
        """Columns and lines. A serial line may not know them."""
        columns, lines = os.get_terminal_size()
        return columns or 80, lines or 24

    def draw(self, lines: Iterable[str]) -> None:
        # Erasing after a line that fills the screen's width would take its last character.
        rows = dict(enumerate(lines))
        write("".join(f"\x1b[{row + 1}H\x1b[K{rows.get(row, '')}" for row in range(self.size[1])))

    def wait(self, seconds: float) -> bool:
        """Returns early for a key or a new size. False if the user quits."""
        ready = select.select([self._woken, *[0] * bool(self._modes)], [], [], max(0.0, seconds))[0]
        if self._woken in ready:
            os.read(self._woken, 1024)
        if 0 not in ready:
            return True
        try:
            keys = os.read(0, 1024)
        except OSError:
            return False
        return bool(keys) and b"q" not in keys.lower()

    def _take(self) -> None:
        self._taken = True
        if self._modes:
            tty.setcbreak(0, termios.TCSADRAIN)
        write(_TAKE)

    def _give_back(self) -> None:
        if not self._taken:  # it is being ended while suspended, and the terminal is the shell's
            return
        self._taken = False
        with contextlib.suppress(OSError, termios.error):  # the terminal may have gone
            if self._modes:
                termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
            write(_GIVE_BACK)

    def _suspend(self, *_: Any) -> None:
        self._give_back()
        os.kill(os.getpid(), signal.SIGSTOP)
        self._take()
