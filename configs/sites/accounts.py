"""BALANCE runs only on the machine that keeps the account. RATE runs wherever a server is free."""

import os

import poolmgr

MACHINE = os.environ["POOLMGR_MACHINE"]


@poolmgr.service
def BALANCE(account: int) -> dict[str, object]:
    return {"account": account, "balance": account % 97 * 10, "machine": MACHINE}


@poolmgr.service
def RATE() -> dict[str, object]:
    return {"rate": 0.035, "machine": MACHINE}
