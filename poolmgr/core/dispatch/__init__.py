"""Decisions about each request: its queue, its server and its reply."""
