"""python -m poolmgr.cli.tm COMMAND [FLAG...]"""

import sys
from importlib.metadata import version

import click

from poolmgr.cli.output import echo, warn
from poolmgr.cli.tm import flags
from poolmgr.errors import Error


def _perform(command: str, words: list[str]) -> None:
    if command == "tmadmin":
        from poolmgr.cli.tm.admin import sit

        given, _ = flags.read(command, words, "rv")
        if "v" in given:
            echo(f"poolmgr {version('poolmgr')}, standing in for tmadmin")
        else:
            sit(flags.tuxconfig(), read_only="r" in given)
    elif command in ("tmboot", "tmshutdown"):
        from poolmgr.cli.tm.operating import operate

        operate(command, words, flags.tuxconfig())
    else:
        from poolmgr.cli.tm import loading

        (loading.load if command == "tmloadcf" else loading.unload)(words)


def main() -> None:
    command, *words = sys.argv[1:]
    try:
        _perform(command, words)
    except (Error, OSError, click.ClickException) as error:
        warn(f"{command}: {error}\n{getattr(error, 'detail', '')}".rstrip())
        raise SystemExit(1) from None
    except (KeyboardInterrupt, EOFError, click.Abort):
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
