"""The bridge: the system server that joins a domain's machines, over core NATS.

`channel` and `peers` decide, with no socket or clock. `server` joins them to NATS and to the supervisor.
"""
