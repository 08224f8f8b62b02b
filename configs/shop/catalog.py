import poolmgr

CENTS = {"tea": 350, "coffee": 420, "cocoa": 390}


@poolmgr.service
def PRICE(item: str) -> int | None:
    return CENTS.get(item)
