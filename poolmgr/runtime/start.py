"""Starts the watchdog or a template, whose module is the first argument.

Before it imports the module, it guards against the booting shell's PYTHONPATH and signal settings.
"""

import sys

from poolmgr.runtime import imports


def main() -> None:
    imports.protect()
    from poolmgr.runtime import process

    process.restore_defaults()
    imports.import_own(sys.argv.pop(1)).main()


if __name__ == "__main__":
    main()
