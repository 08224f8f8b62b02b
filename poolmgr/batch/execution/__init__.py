"""The runner's work: claiming a request, running it and recording its result."""
