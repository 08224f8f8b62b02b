"""Posting the files of a run to a report node, and the receiver at the far end."""
