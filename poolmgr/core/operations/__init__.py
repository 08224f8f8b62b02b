"""The admin commands that change a domain."""
