"""Every decision that a domain makes. The core has no sockets, processes or clock: it is told the time.

Code outside the core calls `domain.Domain`, implements the interfaces in `shell`, and passes `values`.
It may also use `timers` and `overrides`, which hold no state of a domain.
"""
