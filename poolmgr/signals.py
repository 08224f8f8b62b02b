"""Signals as events for a poll loop, and as words for an operator."""

import os
import signal


def signal_pipe(*numbers: int) -> int:
    """A descriptor that gives one byte, its number, for each of these signals that arrives."""
    read, write = os.pipe()
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return read


def describe(status: int) -> str:
    """A return code as the end of "the process ..."."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
