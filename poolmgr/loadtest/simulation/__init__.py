"""The simulator behind `poolmgr simulate`, which runs the real core on a simulated clock."""
