"""Parses a service time: `200ms`, or a distribution such as `exponential 200ms`."""

import math
import re
from collections.abc import Callable
from random import Random

from poolmgr.config.tuning import parse_duration
from poolmgr.loadtest.loads.inputs import nonzero_duration, number
from ubb.diagnostics import brief, suggest

Draw = Callable[[Random], float]


def _constant(time: str) -> Draw:
    seconds = parse_duration(time)
    return lambda _: seconds


def _exponential(mean: str) -> Draw:
    rate = 1 / nonzero_duration(mean)
    return lambda random: random.expovariate(rate)


def _uniform(shortest: str, longest: str) -> Draw:
    low, high = parse_duration(shortest), parse_duration(longest)
    return lambda random: random.uniform(low, high)


def _lognormal(mean: str, sigma: str) -> Draw:
    spread = number(sigma, 5)
    centre = math.log(nonzero_duration(mean)) - spread**2 / 2
    return lambda random: random.lognormvariate(centre, spread)


def _pareto(mean: str, alpha: str) -> Draw:
    shape = number(alpha)
    if shape <= 1:
        raise ValueError(f"pareto has no mean with ALPHA={shape:g}; write a number above 1, such as 1.5")
    least = nonzero_duration(mean) * (shape - 1) / shape
    return lambda random: least * random.paretovariate(shape)


_KINDS: dict[str, tuple[Callable[..., Draw], str]] = {
    "constant": (_constant, "TIME"),
    "exponential": (_exponential, "MEAN"),
    "uniform": (_uniform, "SHORTEST LONGEST"),
    "lognormal": (_lognormal, "MEAN SIGMA"),
    "pareto": (_pareto, "MEAN ALPHA"),
}


def parse_time(text: str) -> Draw:
    """Return a function that draws times from the distribution, or raise ValueError."""
    words = re.sub(r"(?<=\d)\s+(?=(ms|s|m|h)\b)", "", text.lower()).split()
    kind, *values = words if words and words[0][0].isalpha() else ["constant", *words]
    if kind not in _KINDS:
        remedy = suggest(kind, _KINDS, f"there are {', '.join(_KINDS)}")
        raise ValueError(f"{brief(kind)} is not a distribution; {remedy}")
    make, form = _KINDS[kind]
    if len(values) != len(form.split()):
        raise ValueError(f"{brief(text)} is not of the form `{kind} {form}`")
    return make(*values)
