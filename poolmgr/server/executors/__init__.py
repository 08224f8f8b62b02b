"""The ways in which a server runs its services: in threads, or on an event loop."""
