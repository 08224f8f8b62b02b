"""The commands that `poolmgr shims` writes, with Tuxedo's flags."""
