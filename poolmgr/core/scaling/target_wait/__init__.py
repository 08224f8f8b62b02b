"""The TARGETWAIT policy."""
