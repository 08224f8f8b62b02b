"""Daemons: programs that an agent's host runs over and over, to set off other processes."""
