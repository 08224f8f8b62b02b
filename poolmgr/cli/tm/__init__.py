"""Tuxedo's commands, with Tuxedo's flags. The scripts that `poolmgr shims` writes run them."""
