"""Keeping one run of a runner from affecting the next."""
