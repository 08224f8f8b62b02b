from typing import Any

import poolmgr

domain = poolmgr.Client()


@poolmgr.service
def ORDER(order: dict[str, Any]) -> poolmgr.Forward:
    price = domain.call("PRICE", order["item"])
    if price is None:
        raise poolmgr.ServiceFailure({"why": f"we do not sell {order['item']}"}, rcode=404)
    return poolmgr.Forward("BILL", {"item": order["item"], "count": order["count"], "price": price})
