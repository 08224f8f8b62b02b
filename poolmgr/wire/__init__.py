"""Messages, and the two ends of the transport that carries them: `Hub` and `Link`.

docs/protocol.md is the specification. Nothing outside this package imports zmq.
"""
