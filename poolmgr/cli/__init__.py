"""The `poolmgr` command: one file for each subcommand."""

from poolmgr import imports

imports.protect()  # before any library is imported
