"""The commands that show what a domain is doing."""
