"""Reads durations as people type them, and words them for people to read."""

import math
import re

_SECONDS = {"us": 1e-6, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_TERM = re.compile(rf"({_AMOUNT}) ?(ms|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?")
# A rounded duration takes the first unit in which it is below the limit, or else days.
_LIMITS = {"us": 995, "ms": 999.5, "s": 119.5, "m": 119.5, "h": 48}


def to_seconds(text: str, *, extended: bool = False) -> float | None:
    """Return the seconds that the text stands for, or None if it is not a duration.

    A duration is a number of seconds, or a number with ms, s, m or h. The extended form also has
    days, units that are spelled out, and terms that add up, as in `1h30m`.
    """
    text = text.lower()
    if re.fullmatch(rf"(?:{_AMOUNT}) ?", text):
        return float(text)
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text):
        return None
    if not extended and (len(terms) > 1 or terms[0][1] not in ("ms", "s", "m", "h") or text[-1] == " "):
        return None
    return sum(float(amount) * _SECONDS[unit if unit == "ms" else unit[0]] for amount, unit in terms)


def format_duration(seconds: float, *, exact: bool = False, narrow: bool = False) -> str:
    """Word a duration to three figures, such as `227ms` or `2.5h`.

    `exact` is for a setting: nothing is rounded, and the unit is the largest that divides it.
    `narrow` fits five columns, with two figures and with microseconds.
    """
    if not math.isfinite(seconds):
        return f"{seconds:g}"
    if exact or not seconds:
        unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
        return f"{seconds / _SECONDS[unit]:.12g}{unit}"
    fitting = (unit for unit, limit in _LIMITS.items() if seconds / _SECONDS[unit] < limit)
    unit = next((unit for unit in fitting if narrow or unit != "us"), "d")
    amount = max(seconds / _SECONDS[unit], 0.001)
    decimals = int(amount < 10) if narrow else max(0, 2 - math.floor(math.log10(amount)))
    return f"{round(amount, decimals):g}{unit}"
