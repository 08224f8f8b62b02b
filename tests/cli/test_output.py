"""Tables and progress, in a pipe and on a terminal."""

import re
import sys

import pytest

from poolmgr.cli.load.progress import ProgressLine
from poolmgr.cli.output import echo_table

HOSTILE = "[/b][red]:smile:\x1b[2J\n"
ESCAPED = "[/b][red]:smile:\\x1b[2J\\n"


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setenv("TERM", "xterm")


def test_a_piped_table_is_plain_and_whole(capsys):
    echo_table(("NAME", "COUNT", "REMARK"), [("a", 7, HOSTILE), ("longer", None, "x " * 60 + "end")])
    assert capsys.readouterr().out.splitlines() == [
        "NAME    COUNT  REMARK",
        f"a           7  {ESCAPED}",
        f"longer      -  {'x ' * 60}end",
    ]


def test_a_table_on_a_terminal_wraps_and_keeps_text_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    echo_table(("NAME", "COUNT", "REMARK"), [("a", 7, HOSTILE), ("b", 1234567, "x" * 120)])
    text = re.sub("\x1b\\[[01]m", "", capsys.readouterr().out)
    assert ESCAPED in text and "\x1b" not in text and "1234567" in text and text.count("x") == 121
    assert max(map(len, text.splitlines())) <= 50


def test_progress_on_a_terminal_keeps_text_as_text_and_restores_the_cursor(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress = ProgressLine(quiet=False, total=10)
    progress.show(HOSTILE, 5)
    progress.close()
    output, errors = capsys.readouterr()
    assert not output and ESCAPED in errors and errors.rindex("\x1b[?25h") > errors.rindex("\x1b[?25l")
