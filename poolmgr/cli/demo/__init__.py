"""`poolmgr demo`."""
