"""The I/O shell around the core: the supervisor's loop, its sockets and processes, and its watchdog."""
