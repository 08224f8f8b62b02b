"""Read-only views of requests, agents and deliveries, for the commands and the console."""
