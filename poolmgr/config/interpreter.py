"""The interpreter that PYTHON names: the variables that it runs with, and whether it can run a server."""

import importlib
import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping

from poolmgr import lent
from poolmgr.config.programs import is_module

OLDEST_PYTHON = (3, 11)
# The packages that a server needs, each with its module and its oldest version.
NEEDED = {"pyzmq": ("zmq", (26,)), "msgpack": ("msgpack", (1, 1))}

_WAIT = 20.0
_MARK = "poolmgr-report:"  # A sitecustomize module or a wrapper script may print too.
# Any version of Python can run this.
_SCRIPT = f"""
import sys
if sys.version_info < {OLDEST_PYTHON}:
    print('{_MARK}{{"old_python": "%d.%d"}}' % sys.version_info[:2])
else:
    from poolmgr.runtime import imports
    imports.protect()
    from poolmgr.config import interpreter
    interpreter.report(*sys.argv[1:])
"""


class Unfit(Exception):
    """An interpreter cannot run a server. `problem` finishes a sentence that starts with its path."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem = problem
        self.fix = fix


def activated(python: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as a virtualenv's `activate` would leave them, and with poolmgr's code lent."""
    variables = dict(environment)
    if python is None:
        return variables
    for name, first in (("PATH", os.path.dirname(python)), ("PYTHONPATH", lent.__path__[0])):
        variables[name] = os.pathsep.join(filter(None, (first, variables.get(name))))
    for name in ("PYTHONHOME", "VIRTUAL_ENV"):
        variables.pop(name, None)
    prefix = os.path.dirname(os.path.dirname(python))
    if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
        variables["VIRTUAL_ENV"] = prefix
    return variables


def examine(python: str, environment: Mapping[str, str], appdir: str, names: Iterable[str]) -> list[str]:
    """Run the interpreter once. Return those of the names that are modules there, or raise Unfit."""
    other = f"name a Python of {_dotted(OLDEST_PYTHON)} or later"
    try:
        result = subprocess.run(
            [python, "-c", _SCRIPT, appdir, *names],
            env=activated(python, environment) | {"PYTHONSAFEPATH": "1"},
            cwd="/",  # as for a template
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_WAIT,
        )
    except OSError as error:
        raise Unfit(f"cannot be run: {error.strerror}", other) from None
    except subprocess.TimeoutExpired:
        raise Unfit(f"did not answer within {_WAIT:g} s", other) from None
    if not (line := re.search(_MARK + r"(\{.*\})$", result.stdout, re.MULTILINE)):
        last_words = result.stderr.strip().rpartition("\n")[2][:200]
        raise Unfit("does not run as Python" + (f" ({last_words})" if last_words else ""), other)
    answer = json.loads(line[1])
    if "old_python" in answer:
        raise Unfit(f"is Python {answer['old_python']}, which is too old", other)
    if faults := answer["faults"]:
        wanted = " ".join(f"'{package}>={_dotted(NEEDED[package][1])}'" for package in faults)
        raise Unfit(", and ".join(faults.values()), f"run: {python} -m pip install {wanted}")
    return list(answer["modules"])


def report(appdir: str, *names: str) -> None:
    """In the interpreter that is being examined, print the answer."""
    faults = {package: fault for package in NEEDED if (fault := _fault(package))}
    modules = [name for name in names if is_module(name, appdir)]
    print(_MARK + json.dumps({"faults": faults, "modules": modules}))


def _fault(package: str) -> str | None:
    module, oldest = NEEDED[package]
    try:
        version = importlib.import_module(module).__version__
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            return f"lacks {package}"
        reason = str(error).strip().partition("\n")[0]
        return f"cannot import {package} ({reason})"
    if tuple(map(int, re.findall(r"\d+", version))) < oldest:
        return f"has {package} {version}, which is too old"
    return None


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
