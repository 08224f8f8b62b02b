"""Durable messages: their tables, the system server that stores and claims them, and `poolmgr.enqueue`."""
