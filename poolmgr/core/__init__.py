"""Every decision that a domain makes. No sockets, processes or clock: `now` is an argument.

`Domain` is the way in; `Shell` is the way out.
"""
