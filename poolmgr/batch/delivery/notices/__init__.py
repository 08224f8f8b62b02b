"""Notices by mail and by webhook."""
