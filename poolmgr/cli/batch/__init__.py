"""The commands of the batch scheduler. They import it only when they run, so that `--help` is quick."""
