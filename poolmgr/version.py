"""The version on disk, which a running domain may be behind."""


def installed() -> str:
    import importlib.metadata

    return importlib.metadata.version("poolmgr")
