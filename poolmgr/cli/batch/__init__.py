"""The batch scheduler's commands. They import the scheduler only when they run, so `--help` is quick."""
