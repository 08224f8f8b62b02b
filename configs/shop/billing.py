from typing import Any

import poolmgr

domain = poolmgr.Client()
settings: dict[str, str] = {}


@poolmgr.on_start
def configure(args: list[str]) -> None:
    settings["currency"] = args[0]


@poolmgr.service
def BILL(order: dict[str, Any]) -> dict[str, Any]:
    total = f"{order['count'] * order['price'] / 100:.2f} {settings['currency']}"
    domain.send("AUDIT", f"sold {order['count']} {order['item']} for {total}")
    return {"item": order["item"], "count": order["count"], "total": total}
