"""The implementation of `poolmgr.atmi`."""
