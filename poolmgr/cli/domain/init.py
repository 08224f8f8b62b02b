"""`poolmgr init` copies a starter application to a folder."""

import shlex
from pathlib import Path

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo, write_errors
from poolmgr.errors import Error

_STARTERS = Path(__file__).with_name("starters")


@options.examples("poolmgr init myapp", "poolmgr init --batch nightly")
@click.command("init")
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.option("--batch", is_flag=True, help="Write a batch scheduler instead, with its batch.yaml.")
def command(folder: Path, batch: bool) -> None:
    """Write a small working application to start from."""
    starter, example = ("batch", "job submit EDIT --wait") if batch else ("shop", "call TOUPPER hello")
    files = {
        folder / source.stem: source.read_text() for source in sorted((_STARTERS / starter).glob("*.in"))
    }
    for path in files:
        if path.exists():
            raise Error(f"{path} exists already, and nothing was written; name another folder")
    with write_errors():
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text)
    *others, last = map(str, files)
    echo(f"wrote {', '.join(others)} and {last}. Next:")
    echo(f"  poolmgr boot {shlex.quote(str(folder / 'app.ubb'))}")
    echo(f"  poolmgr {example}\n  poolmgr shutdown")
