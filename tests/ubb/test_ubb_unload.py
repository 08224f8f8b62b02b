"""Whatever passes `check` survives `unload` and `check` unchanged."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.domains import REPOSITORY

from poolmgr import Error
from poolmgr.config.load import load
from poolmgr.config.unload import unload_file, unload_settings
from poolmgr.core.overrides import tuned
from ubb.keywords import SECTIONS
from ubb.values import Invalid

TEXTS = [
    *("0", "1", "2", "0x10", "0660", "40000", "1.5", "250ms", "2M", "Y", "n", "NATIVE", "REACH", "TERM"),
    *("G", "MIN", "DEFAULT", "DEFAULT:", "SERVERS", "WSL", "openinfo", "a b", "a,b", "../x:y", "caf\u00e9"),
    *('say "#1"', "back\\slash", "two\nlines\r", "\u201cA\u201d", "x OPENINFO=", "A=${B} c", "ipc://s"),
    *("-A", " -Ap 1,2:3,4\n-s A:b -- 'x  y' \u2013z", "\u2013o out \u2014 -p", "1-5:G,*:*"),
]


def spelt(text):
    escaped = "".join(f"\\{ord(c):03o}" if c in '"\\\r=' else c for c in text)
    return [f'"{escaped}"', *[text] * (text.isalnum() and text.upper() not in ("DEFAULT", "SERVERS"))]


def spellings(kind):
    found = []
    for text in TEXTS:
        try:
            kind.parse(text)
        except Invalid:
            continue
        found += spelt(text)
    return found


def sections_of(section):
    mark = "=" if section.entry_name else " "
    choices = {name: [*spellings(keyword.type), '""'] for name, keyword in section.keywords.items()}
    assignments = st.builds(
        lambda name, n: name + mark + choices[name][n % len(choices[name])],
        st.sampled_from(list(choices)),
        st.integers(0, 60),
    )
    names = st.sampled_from(["DEFAULT:", *spellings(section.entry_name)] if section.entry_name else [""])
    entries = st.builds(
        lambda name, words: "\n ".join([name, *words]), names, st.lists(assignments, max_size=4)
    )
    return st.lists(entries, min_size=1, max_size=3).map(
        lambda lines: "\n".join([f"*{section.name}", *lines])
    )


files = st.builds(
    lambda servers, others: "\n".join([servers, *others]),
    sections_of(SECTIONS["SERVERS"]),
    st.lists(st.one_of(*map(sections_of, SECTIONS.values())), max_size=2),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("first") / "app.ubb"


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("second") / "tuxconfig"


def loaded(path, text=None):
    if text is not None:
        path.write_text(text)
    return load(str(path), programs=False).settings


def assert_survives(path, elsewhere):
    text = unload_file(str(path), secrets=True)
    assert replace(loaded(elsewhere, text), path=str(path)) == loaded(path)
    assert unload_file(str(elsewhere), secrets=True) == text


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(files)
def test_any_valid_file(path, elsewhere, text):
    assume(loaded(path, text))
    assert_survives(path, elsewhere)


@pytest.mark.parametrize("example", sorted(REPOSITORY.glob("configs/*/*.ubb")), ids=lambda file: file.name)
def test_the_examples(example, elsewhere):
    assert_survives(example, elsewhere)


@pytest.mark.parametrize(
    "text",
    [
        '*GROUPS\nG OPENINFO="XA:scott/tiger"',
        '*RESOURCES\nENVIRONMENT "A=1", "DB_PASSWORD=tiger"',
        '*RESOURCES\nENVIRONMENT "DB=postgresql://scott:tiger@db/hr"',
        "*SERVERS\na CLOPT=\"-- --password 'a tiger' -v\"",
        '*SERVERS\na COMMAND="tool --api-key=tiger"',
    ],
)
def test_secrets_are_masked_unless_asked_for(path, elsewhere, text):
    applied = loaded(path, text)
    assert "tiger" in unload_file(str(path), secrets=True)
    assert "tiger" not in unload_file(str(path)) + unload_settings(applied, applied.entries)
    assert loaded(elsewhere, unload_file(str(path)))


@pytest.mark.parametrize(
    ("entry", "overrides"),
    [
        ("MIN=3", {"MIN": 1, "MAXQUEUE": 7}),
        ('MAX=3 CLOPT="-Ap L5,6:7,8 -s A -- -p 1"', {"HIGH": 1234567, "CREATE": 0.00001}),
        ('MAX=3 CLOPT="-p 1,2:3,4 -s A"', {"TARGETWAIT": 0.25}),
        ("MAX=3 TARGETWAIT=1s", {"LOW": 2}),
    ],
)
def test_live_changes_are_written(path, elsewhere, entry, overrides):
    applied = loaded(path, f"*SERVERS\nWSL SRVID=90\nDEFAULT: {entry}\na RQADDR=Q")
    live = tuned(applied.entries[0], overrides)
    assert loaded(elsewhere, unload_settings(applied, [live])).entries == (live,)


def test_live_changes_that_a_file_could_not_hold_still_load(path, elsewhere):
    applied = loaded(path, '*SERVERS\na SRVID=1 RQADDR=Q CLOPT="-p 1,2:3,4"\nb SRVID=2 RQADDR=Q')
    live = [tuned(applied.entries[0], {"MAX": 5, "HIGH": 9}), tuned(applied.entries[1], {"HIGH": 9})]
    text = unload_settings(applied, live)
    first, second = loaded(elsewhere, text).entries
    assert text.startswith("# a lost SRVID=1") and first.max == 5
    assert first.spawn == second.spawn == live[0].spawn


def test_what_cannot_be_unloaded(path, tmp_path):
    path.write_text("*SERVERS\na MIN=x")
    with pytest.raises(Error, match=r"app\.ubb:2:3: error"):
        unload_file(str(path))
    (tmp_path / "a:b").mkdir()
    assert loaded(tmp_path / "a:b/app.ubb", "*SERVERS\na")
    with pytest.raises(Error, match="colon"):
        unload_file(str(tmp_path / "a:b/app.ubb"))
