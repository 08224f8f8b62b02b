"""Parses the arguments of a batch server: `-C FILE -S NAME`."""

import getopt
import os
import re
from collections.abc import Mapping, Sequence

from poolmgr.errors import Error
from ubb.diagnostics import brief

# An agent's name becomes part of a service's name, which CLOPT's -s and *SERVICES must be able to hold.
AGENT_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
AGENT_NAME_RULE = "use up to 64 ASCII letters, digits and any of _ . -"

_USAGE = 'write CLOPT="-A -- -C batch.yaml -S NAME"'


class BadArguments(Error):
    def __init__(self, problem: str, fix: str = _USAGE) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem, self.fix = problem, fix


def parse(
    args: Sequence[str], directory: str | os.PathLike[str], environ: Mapping[str, str] = os.environ
) -> tuple[str, str]:
    """Return the batch file's absolute path, and the agent's name, which by default is its machine's."""
    try:
        pairs, rest = getopt.getopt(list(args), "C:S:")
    except getopt.GetoptError as error:
        raise BadArguments(brief(error.msg)) from None
    options = dict(pairs)
    if rest:
        raise BadArguments(f"the argument {brief(rest[0])} belongs to no option")
    if len(options) < len(pairs):
        raise BadArguments("-C or -S is given twice")
    if machine := environ.get("POOLMGR_MACHINE"):
        options.setdefault("-S", machine)
    if "-S" not in options:
        raise BadArguments("-S must name the agent")
    if not AGENT_NAME.fullmatch(options["-S"]):
        raise BadArguments(f"-S {brief(options['-S'])} is not an agent's name", AGENT_NAME_RULE)
    return os.path.abspath(os.path.join(directory, options.get("-C", "batch.yaml"))), options["-S"]
