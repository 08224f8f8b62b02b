"""Starts the watchdog, the supervisor or a template: `python -m poolmgr.runtime.start MODULE`.

Before it imports the module, it guards against the booting shell's PYTHONPATH and signal settings.
"""

import sys

from poolmgr.runtime import imports


def command(module: str, *arguments: str, python: str | None = None) -> list[str]:
    """Return the command line that runs the module's `main`."""
    return [python or sys.executable, "-P", "-m", "poolmgr.runtime.start", module, *arguments]


if __name__ == "__main__":
    imports.protect()
    from poolmgr.runtime import process

    process.restore_defaults()
    imports.import_own(sys.argv.pop(1)).main()
