"""Finds the installed version of poolmgr, which may be newer than that of a running domain."""


def installed() -> str:
    import importlib.metadata

    return importlib.metadata.version("poolmgr")
