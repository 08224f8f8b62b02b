"""`poolmgr dev`, the edit loop."""
