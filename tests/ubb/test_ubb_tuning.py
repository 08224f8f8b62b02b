import re

import pytest

from poolmgr.config.tuning import parse_duration, parse_tuning


def test_counts_are_whole_and_lags_are_seconds():
    tuning = parse_tuning(["min=0", "MAX=8", "Create=250ms", "TERMINATE=2m", "HIGH=5"])
    assert tuning == {"MIN": 0, "MAX": 8, "CREATE": 0.25, "TERMINATE": 120, "HIGH": 5}
    assert [type(value) for value in tuning.values()] == [int, int, float, float, int]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("MAX", "not KEY=VALUE"),
        ("HIHG=3", "did you mean HIGH?"),
        ("MAX=1.5", "not a whole number"),
        ("MAX=", "not a whole number"),
        ("MIN=-1", "from 0 to 1000"),
        ("MIN=1 min=2", "second time"),
        ("TARGETWAIT=0", "out of range"),
    ],
)
def test_bad_tuning_is_explained(words, phrase):
    with pytest.raises(ValueError, match=re.escape(phrase)):
        parse_tuning(words.split())


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1.5", 1.5), (".5s", 0.5), ("9MS", 0.009), ("1h", 3600)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "5 days", "9" * 5000], ids=lambda text: text[:6])
def test_bad_durations(text):
    with pytest.raises(ValueError, match=r"duration|range"):
        parse_duration(text)
