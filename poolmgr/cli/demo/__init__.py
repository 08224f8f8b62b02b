"""The demonstrations that `poolmgr demo` runs."""
