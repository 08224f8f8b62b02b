"""No input gives a traceback, and work grows in step with the file."""

import cProfile
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolmgr.config.load import load
from ubb.keywords import SECTIONS

seeded = settings(max_examples=120, derandomize=True, database=None, deadline=None)

FRAGMENTS = [
    *"\"=,#\\\n\t *:'@/-.\x1b\u201d\u2013\u00b2",
    *(
        "DEFAULT:",
        "OPENINFO",
        "-p",
        "-s",
        "--",
        "L",
        "Y",
        "0",
        "1",
        "08",
        "0x",
        "5m",
        "\\0",
        "9" * 30,
        "x" * 300,
    ),
    *("tcp://", "ipc://", "\n*SERVERS\n", "a"),
]
scraps = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)
values = st.one_of(scraps, scraps.map('"{}"'.format), st.integers(0, 9).map(str))


def sections_of(section):
    assignments = st.builds("{}={}".format, st.sampled_from(list(section.keywords)), values)
    name = "" if section.entry_name is None else "a "
    entries = st.lists(assignments, max_size=4).map(lambda words: name + "\n ".join(words))
    return st.lists(entries, max_size=3).map(lambda lines: "\n".join([f"*{section.name}", *lines]))


files = st.lists(st.one_of(*map(sections_of, SECTIONS.values()), scraps), max_size=4).map("\n".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "app.ubb"


def assert_reported_sanely(path, content):
    path.write_bytes(content)
    report = load(str(path))
    assert report.ok == all(d.severity != "error" for d in report.diagnostics)
    assert json.loads(json.dumps(report.to_json()))["ok"] == report.ok
    for diagnostic in report.diagnostics:
        assert all(line.isprintable() for line in diagnostic.render().split("\n"))


@seeded
@given(st.binary() | st.text().map(str.encode))
def test_any_bytes(path, content):
    assert_reported_sanely(path, b"*SERVERS\n" + content)


@seeded
@given(files)
def test_any_near_miss_of_a_file(path, text):
    assert_reported_sanely(path, text.encode())


@seeded
@given(st.lists(scraps, max_size=5))
def test_any_clopt(path, words):
    assert_reported_sanely(path, f'*SERVERS\na CLOPT="{" ".join(words)}"'.encode())


@seeded
@given(st.lists(st.tuples(st.none() | st.integers(1, 30), st.integers(1, 5)), min_size=1, max_size=6))
def test_a_file_is_accepted_exactly_when_its_written_ids_are_apart(path, entries):
    lines = [f"a MIN={size} " + (f"SRVID={srvid}" if srvid else "") for srvid, size in entries]
    path.write_text("\n".join(["*SERVERS", *lines]))
    report = load(str(path), programs=False)
    written = [n for srvid, size in entries if srvid for n in range(srvid, srvid + size)]
    assert report.ok == (len(written) == len(set(written)))
    if report.ok:
        ids = {n for entry in report.settings.entries for n in range(entry.srvid, entry.srvid + entry.max)}
        assert len(ids) == sum(size for _, size in entries)


def test_calls_grow_in_proportion_to_entries(path):
    def calls(count):
        groups = [f"G{n} GRPNO={n + 1}" for n in range(count)]
        servers = [
            f"a{n} SRVGRP=G0 SRVID={4 * n + 1} RQADDR=Q\nb SRVGRP=G0\nc SRVGRP=H{n}" for n in range(count)
        ]
        path.write_text("\n".join(["*GROUPS", *groups, "*SERVERS", *servers]))
        with cProfile.Profile() as profile:
            load(str(path), programs=False)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 4.2 * calls(250)
