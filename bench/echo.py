"""The server that every poolmgr measurement calls."""

import poolmgr


@poolmgr.service
def ECHO(data: bytes) -> bytes:
    return data
