"""Decisions about the size of each pool."""
