"""The commands that create, start, change and stop a domain."""
