"""`poolmgr init`."""

import shlex
from pathlib import Path

import click

from poolmgr.cli.terminal import say
from poolmgr.errors import Error

_FILES = {
    "app.ubb": """\
# Two to ten copies of shop.py, all reading the queue ORDERS.
# -p 2,60:5,10 adds a server when more than 5 requests have been waiting for 10 s,
# and retires one when fewer than 2 have been waiting for 60 s.

*SERVERS
shop  RQADDR="ORDERS" MIN=2 MAX=10 CLOPT="-A -p 2,60:5,10"
""",
    "shop.py": """\
import time

import poolmgr


@poolmgr.service
def TOUPPER(text: str) -> str:
    return text.upper()


@poolmgr.service
def SLEEP(seconds: float | str) -> None:
    \"\"\"Slow work, to try spawning with.\"\"\"
    time.sleep(float(seconds))
""",
}


@click.command("init")
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Write a working app.ubb and its server.

    \b
    Example:
      poolmgr init myapp
    """
    for name in _FILES:
        if (folder / name).exists():
            raise Error(f"{folder / name} exists already, and nothing was written; name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _FILES.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise Error(f"cannot write {error.filename}: {error.strerror}") from None
    say(f"wrote {' and '.join(str(folder / name) for name in _FILES)}. Next:")
    say(f"  poolmgr boot {shlex.quote(str(folder / 'app.ubb'))}")
    say("  poolmgr call TOUPPER hello\n  poolmgr shutdown")
