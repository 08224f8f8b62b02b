"""Starts the watchdog, the supervisor or a template: `python -m poolmgr.runtime.start MODULE`.

It undoes what the booting shell may have passed on, before the module is imported.
"""

import importlib
import sys

from poolmgr.runtime import imports


def command(module: str, *arguments: str) -> list[str]:
    """The command line that runs the module's `main`."""
    return [sys.executable, "-P", "-m", "poolmgr.runtime.start", module, *arguments]


if __name__ == "__main__":
    imports.protect()
    from poolmgr.runtime import process

    process.restore_defaults()
    importlib.import_module(sys.argv.pop(1)).main()
