"""The teas on sale."""

from decimal import Decimal
from enum import StrEnum


class Tea(StrEnum):
    ASSAM = "assam"
    SENCHA = "sencha"
    ROOIBOS = "rooibos"


PRICES = {Tea.ASSAM: Decimal("4.20"), Tea.SENCHA: Decimal("6.50"), Tea.ROOIBOS: Decimal("3.10")}
DESCRIPTIONS = {
    Tea.ASSAM: "A strong and malty black tea for breakfast, good with milk.",
    Tea.SENCHA: "A fresh and grassy green tea from Japan.",
    Tea.ROOIBOS: "A sweet red infusion without caffeine, for the evening.",
}
