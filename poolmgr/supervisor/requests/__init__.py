"""The I/O of the request path: listeners, clients, servers and replies."""
