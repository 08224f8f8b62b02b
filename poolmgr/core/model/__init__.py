"""The state of requests, queues, servers and pools."""
