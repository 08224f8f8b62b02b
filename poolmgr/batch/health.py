"""The process HEALTHCHECK, which every file has, and which is all that a quarantined server runs."""

import platform

from poolmgr.batch.api.run import Run


def check(run: Run) -> None:
    print(f"{run.server} runs requests on {platform.node()}, with Python {platform.python_version()}")
