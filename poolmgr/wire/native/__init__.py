"""TRANSPORT NATIVE: plain Unix sockets, which spare each message two hops through libzmq's threads.

It is private to poolmgr. Each ZeroMQ socket in a domain's own folder has a native twin, and a peer that
finds the twin uses it. The first message each way is a greeting.
"""
