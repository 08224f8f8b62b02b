"""The `poolmgr` command: one file for each subcommand."""

from poolmgr.runtime import imports

imports.protect()  # before any library is imported
