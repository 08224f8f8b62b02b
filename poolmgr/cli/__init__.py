"""The `poolmgr` command: one file for each subcommand."""
