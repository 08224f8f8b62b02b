"""Figures and text in a fixed number of columns."""

import math
import unicodedata
from collections.abc import Sequence

from poolmgr.cli.output import one_line
from poolmgr.histogram import BOUNDS
from ubb.durations import format_duration

TREND = 12  # columns of a sparkline

_LEVELS = "▁▂▃▄▅▆▇█"
_GAUGE = 10
ASCII = str.maketrans(_LEVELS + "░·…", "_.-=+*%#o.~")


def columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def clip(text: str, width: int) -> str:
    """On one line, and unable to steer a terminal."""
    text = one_line(text)
    if columns(text) <= width:
        return text
    text = text[: max(0, width - 1)]
    while text and columns(text) >= width:
        text = text[:-1]
    return text + "…"


def pad(text: str, width: int) -> str:
    text = clip(text, width)
    return text + " " * (width - columns(text))


def sparkline(values: Sequence[float | None], scale: float = 0.0) -> str:
    """Newest on the right. Full height is the greatest value, or `scale` if that is more."""
    values = values[-TREND:]
    top = max([scale, *(value for value in values if value and value < math.inf)]) or 1.0
    heights = (None if value is None else math.ceil(min(1.0, value / top) * 7) for value in values)
    return "".join(" " if height is None else _LEVELS[height] for height in heights).rjust(TREND)


def gauge(busy: int, servers: int, most: int) -> str:
    """Busy servers, the others, and the room left below MAX."""
    most = max(most, servers, 1)
    width = min(most, _GAUGE)
    full, used = (math.ceil(count * width / most) for count in (busy, servers))
    return ("█" * full).ljust(used, "░").ljust(width, "·")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds == math.inf:
        return ">2h"
    return "0" if seconds <= BOUNDS[0] else format_duration(seconds, narrow=True)


def amount(value: float | None) -> str:
    """In five columns at most."""
    if value is None:
        return "-"
    if value < 99999.5:
        return f"{round(value, 1 if value < 10 else 0):g}"
    return f"{value / 1e3:.0f}k" if value < 1e6 else f"{value / 1e6:.0f}M"


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 2**20:.0f}M" if count < 1000 * 2**20 else f"{count / 2**30:.1f}G"
