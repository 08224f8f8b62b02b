"""Reading a command's flags. One that poolmgr cannot honour is an error."""

import getopt
import os
import sys

from poolmgr.errors import Error


def read(command: str, words: list[str], honoured: str, most: int = 0) -> tuple[dict[str, str], list[str]]:
    """`honoured` is as for getopt."""
    try:
        pairs, rest = getopt.gnu_getopt(words, honoured)
    except getopt.GetoptError as error:
        known = " ".join(f"-{letter}" for letter in honoured.replace(":", "")) or "no flags"
        problem = error.msg if "requires" in error.msg else f"poolmgr cannot honour -{error.opt}"
        raise Error(f"{problem}; " * (error.opt not in ("h", "help")) + f"{command} takes {known}") from None
    flags = {key[1]: value for key, value in pairs}
    if len(rest) > most:
        raise Error(f"{rest[most]!r} belongs to no flag")
    if len(flags) < len([key for key, _ in pairs if key != "-y"]) + ("y" in flags):
        raise Error("poolmgr takes each flag once; run the command once for each")
    return flags, rest


def tuxconfig() -> str:
    if not (path := os.environ.get("TUXCONFIG")):
        raise Error("TUXCONFIG is not set; set it to the file that tmloadcf is to write")
    return os.path.abspath(path)


def confirm(flags: dict[str, str], question: str) -> None:
    """A script that gives no answer at all has meant yes."""
    if "y" not in flags:
        print(f"{question} (y/n): ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if not answer.lower().startswith("y") and (answer or sys.stdin.isatty()):
            raise SystemExit(1)
