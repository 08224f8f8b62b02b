"""Posting a run's files to a report node, and the receiver at the other end."""
