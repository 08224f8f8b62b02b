"""Finds the installed version of poolmgr, which may be newer than that of a running domain."""

WITHOUT_UPGRADE = "0.1.0"  # A domain that this version has booted must be shut down to change over.


def installed() -> str:
    import importlib.metadata

    return importlib.metadata.version("poolmgr")
