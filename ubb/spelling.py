"""Finds the name that a misspelt one stands for."""

import difflib
from bisect import bisect_left
from collections.abc import Collection, Iterable

_LONGEST_WORD = 100


def closest(word: str, known: Collection[str], *, cutoff: float = 0.6, most: int = 200) -> str | None:
    """Return the known name that is most like the word, whatever its case, or None if none is close.

    The word is compared with every name. That would take quadratic time in a generated file, so nothing
    is suggested among more than `most` names.
    """
    if len(known) > most or len(word) > _LONGEST_WORD:
        return None
    spellings = {name.upper(): name for name in known}
    matches = difflib.get_close_matches(word.upper(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


class Speller:
    """An index of names for the request path, where `closest` would be too slow.

    A typing mistake leaves a name's start or its end alone. So only the neighbours of the wrong name
    are compared with it: in alphabetical order, and in the order of the names written backwards.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_folded(name): name for name in sorted(names)}
        self._forwards = sorted(self._names)
        self._backwards = sorted(name[::-1] for name in self._names)

    def hint(self, wrong: str) -> str:
        """Return the end of an error message. It is empty unless a name is at least half the same."""
        word = _folded(wrong)
        near = _neighbours(self._forwards, word)
        near += [name[::-1] for name in _neighbours(self._backwards, word[::-1])]
        likeness, name = max(((_likeness(word, name), name) for name in set(near)), default=(0, b""))
        return f"; did you mean {self._names[name]}?" if likeness >= 0.5 else ""


def _folded(name: str) -> bytes:
    return name.upper().encode(errors="replace")


def _neighbours(names: list[bytes], word: bytes) -> list[bytes]:
    place = bisect_left(names, word)
    return names[max(0, place - 1) : place + 1]


def _likeness(one: bytes, other: bytes) -> float:
    """Return the share of the longer name that is a common start or a common end."""
    size = min(len(one), len(other))
    # Equal leading bytes cancel out, so the length of what is left says where the first difference is.
    start = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    end = int.from_bytes(one[-size:], "little") ^ int.from_bytes(other[-size:], "little")
    common = 2 * size - (start.bit_length() + 7) // 8 - (end.bit_length() + 7) // 8
    return min(common, size) / max(len(one), len(other), 1)
