"""`poolmgr top`."""
