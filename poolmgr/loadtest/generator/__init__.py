"""The load generator behind `poolmgr bench`."""
