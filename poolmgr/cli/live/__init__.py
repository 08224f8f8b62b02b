"""The parts of `poolmgr top`."""
