"""What `poolmgr demo` shows."""
