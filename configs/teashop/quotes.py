"""A typed service. Its annotations check the data, and give callers a Quote."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from catalog import PRICES, Tea
from pydantic import BaseModel, PositiveInt

import poolmgr


class Order(BaseModel):
    tea: Tea
    packets: PositiveInt = 1


@dataclass
class Quote:
    total: Decimal
    valid_until: datetime


@poolmgr.service(typed=True)
def QUOTE(order: Order) -> Quote:
    return Quote(PRICES[order.tea] * order.packets, datetime.now(UTC) + timedelta(hours=1))
