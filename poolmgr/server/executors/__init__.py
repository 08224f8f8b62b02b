"""The three ways in which a server runs its requests: inline, in threads, or as tasks on an event loop."""
