"""Messages, and the transports that carry them. docs/protocol.md is the specification."""
