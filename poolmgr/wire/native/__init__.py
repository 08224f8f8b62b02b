"""TRANSPORT NATIVE: plain Unix sockets, which save each message two hops through libzmq's threads.

The format is private to poolmgr. Beside each ZeroMQ socket in a domain's own folder there is a native socket,
and a peer that finds it uses it. The first message in each direction is a greeting.
"""
