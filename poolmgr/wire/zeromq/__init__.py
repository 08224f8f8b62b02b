"""The ZeroMQ transport. Nothing outside this package opens a ZeroMQ socket."""
