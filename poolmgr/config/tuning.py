"""Parses values typed on the command line, by the same rules as in a .ubb file."""

from collections.abc import Sequence

from ubb import keywords as kw
from ubb.diagnostics import brief, suggest
from ubb.source import printable
from ubb.values import Duration, Invalid, Number, Type

TUNABLE: dict[str, Type[int] | Type[float]] = {
    "MIN": kw.MIN.type,
    "MAX": kw.MAX.type,
    "LOW": Number(),
    "TERMINATE": Duration(),
    "HIGH": Number(),
    "CREATE": Duration(),
    "TARGETWAIT": kw.TARGETWAIT.type,
    "MAXQUEUE": kw.MAXQUEUE.type,
}


def parse_duration(text: str) -> float:
    """Return the seconds in a bare number, or in one with ms, s, m or h."""
    try:
        return Duration().parse(text.strip())
    except Invalid as error:
        raise _refusal(text, error) from None


def parse_tuning(words: Sequence[str]) -> dict[str, float]:
    """Parse `KEY=VALUE` words. The result has upper-case keys, and durations in seconds."""
    tuning: dict[str, float] = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = key.strip().upper()
        try:
            if not equals:
                raise Invalid("is not KEY=VALUE", "write it with no blanks, such as MAX=10")
            if key in tuning:
                raise Invalid(f"sets {key} a second time", "give each key once")
            if key not in TUNABLE:
                raise Invalid(
                    "has an unknown key", suggest(key, TUNABLE, "the keys are " + ", ".join(TUNABLE))
                )
            tuning[key] = TUNABLE[key].parse(text.strip())
        except Invalid as error:
            raise _refusal(word, error) from None
    return tuning


def _refusal(word: str, error: Invalid) -> ValueError:
    return ValueError(printable(f"{brief(word)} {error}"))
