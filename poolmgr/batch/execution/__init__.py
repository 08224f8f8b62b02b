"""The runner claims a request, runs it and records its result."""
