"""The `poolmgr` command. `main.py` lists the subcommands, and says which module holds each one."""

from poolmgr.runtime import imports

imports.protect()  # This must run before any library is imported.
