"""The small parts that every layer shares."""

import math
import random

import pytest

from poolmgr.backoff import backoff
from poolmgr.histogram import Histogram, fine_bounds
from ubb.durations import format_duration, to_seconds
from ubb.spelling import Speller, closest


@pytest.mark.parametrize(
    ("text", "plain", "extended"),
    [
        ("1.5", 1.5, 1.5),
        ("250 MS", 0.25, 0.25),
        (".5h", 1800, 1800),
        ("1h 30m", None, 5400),
        ("2 days", None, 172800),
        ("5mins", None, 300),
        *((text, None, None) for text in ("", "s", "-1", "1h30", "5us", "nan")),
    ],
)
def test_a_duration_is_read(text, plain, extended):
    assert (to_seconds(text), to_seconds(text, extended=True)) == (plain, extended)


def test_a_duration_is_worded():
    times = 0, 8e-5, 0.2271, 0.9999, 90, 3601, 9000, 1e6
    assert " ".join(map(format_duration, times)) == "0s 0.08ms 227ms 1s 90s 60m 2.5h 11.6d"
    assert [format_duration(time, exact=True) for time in (12.125, 3601, 5400)] == ["12.125s", "3601s", "90m"]
    assert format_duration(math.inf) == "inf"
    assert max(len(format_duration(1e-6 * 1.01**step, narrow=True)) for step in range(3300)) == 5


def test_the_closest_name_is_found():
    names = ["Orders", "ECHO", *(f"Q{number}" for number in range(200))]
    assert [closest(word, names[:2]) for word in ("ODRERS", "ecoh", "payroll")] == ["Orders", "ECHO", None]
    assert closest("ecoh", names[:2], cutoff=0.9) is None
    assert (closest("ecoh", names), closest("ecoh", names, most=202)) == (None, "ECHO")
    assert Speller(names).hint("ecoh") == "; did you mean ECHO?"


def test_a_name_is_scored_by_the_letters_that_it_has_in_the_same_order():
    def common(one, other):
        if not one or not other:
            return 0
        if one[0] == other[0]:
            return 1 + common(one[1:], other[1:])
        return max(common(one[1:], other), common(one, other[1:]))

    rng = random.Random(1)
    for _ in range(300):
        word, name = ("".join(rng.choices("ABC", k=rng.randint(1, 7))) for _ in range(2))
        score = 2 * common(word, name) / len(word + name)
        assert closest(word, [name], cutoff=score) == name
        assert closest(word, [name], cutoff=score + 0.001) is None


def test_a_delay_doubles_up_to_its_limit():
    assert [backoff(failures, 0.25, 1.5) for failures in (0, 1, 2, 3, 4, 10**6)] == [
        0,
        0.25,
        0.5,
        1,
        1.5,
        1.5,
    ]


def test_a_histogram_is_read_back_from_its_json():
    histogram = Histogram()
    histogram.add(0.1)
    before = histogram.to_json()
    histogram.add(0.11)
    histogram.add(9000)
    after = histogram.to_json()
    assert after == {"sum": 9000.21, "buckets": [[0.1, 1], [0.125, 1], [None, 1]]}
    assert [Histogram.from_json(after).count_up_to(limit) for limit in (0.05, 0.1, math.inf)] == [0, 1, 3]
    assert Histogram.from_json(after, since=before).percentile(1) == 0.125
    assert Histogram.from_json(after, since=after).percentile(50) is None


def test_a_fine_histogram_has_an_exact_zero_and_maximum():
    histogram = Histogram(fine_bounds())
    histogram.add(1e-9)
    histogram.add(0.3)
    assert (histogram.percentile(50), histogram.percentile(100)) == (0, 0.3)
