"""The load-testing commands."""
