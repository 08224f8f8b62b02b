"""`tmloadcf` and `tmunloadcf`. Here TUXCONFIG is a .ubb file that means the same in any folder."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import click

from poolmgr.cli.config_file import load_or_fail
from poolmgr.cli.domain.unload import unload_domain
from poolmgr.cli.tm import flags
from poolmgr.config.unload import unload_file
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, find
from ubb.secrets import MASK

_MARK = "# Written by poolmgr's tmloadcf. Edit the file that it came from.\n"


def load(words: list[str]) -> None:
    given, rest = flags.read("tmloadcf", words, "ny", max_arguments=1)
    if not rest:
        raise Error("name the file to load, or - for standard input")
    with contextlib.ExitStack() as stack:
        if (file := rest[0]) == "-":  # The copy goes in this folder, so that relative paths work.
            file = stack.enter_context(tempfile.NamedTemporaryFile(dir=".", prefix="stdin-")).name
            Path(file).write_bytes(sys.stdin.buffer.read())
        load_or_fail(file, "not loaded")
        text = unload_file(file, secrets=True)
    if "n" not in given:
        _store(Path(flags.tuxconfig()), text, given)


def unload(words: list[str]) -> None:
    flags.read("tmunloadcf", words, "")
    path = flags.tuxconfig()
    try:
        text = unload_domain(find(path))
    except NotFound:
        text = unload_file(path)
    click.echo(text, nl=False)
    if MASK in text:
        click.echo(f"secrets are shown as {MASK}; `poolmgr unload --secrets {path}` prints them", err=True)


def _store(target: Path, text: str, given: dict[str, str]) -> None:
    if target.exists():
        with target.open("rb") as old:
            if old.readline(len(_MARK)) != _MARK.encode():
                raise Error(
                    f"{target} is not poolmgr's, and may be a real Tuxedo's; point TUXCONFIG elsewhere"
                )
        if sys.stdin.isatty():
            flags.confirm(given, f"Overwrite {target}?")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as new:
        new.write(_MARK + text)
    os.replace(new.name, target)
    with contextlib.suppress(NotFound):
        find(str(target))
        click.echo(f"the domain is running; apply this with `poolmgr reload -c {target}`", err=True)
