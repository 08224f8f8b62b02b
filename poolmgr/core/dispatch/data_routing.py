"""Routing by data: which group a value belongs to."""

import contextlib
from decimal import Decimal
from typing import Any

from poolmgr.config.settings import Criterion
from poolmgr.core.values import RouteValue
from ubb.values import ANY, bound


class Unrouted(Exception):
    """A request has no routing value, or its value is in no range."""


class Ranges:
    def __init__(self, criterion: Criterion) -> None:
        self.field, self._name = criterion.field, criterion.name
        self._ranges: list[tuple[Any, Any, str]] = [
            (bound(low), bound(high), group) for low, high, group in criterion.ranges
        ]

    def group_of(self, service: str, value: RouteValue | None) -> str | None:
        """Return a value's group, or None for any group. Numeric text from a command line is a number too."""
        if value is None:
            raise Unrouted(
                f"{service} is routed by {self.field}, and the request gives no value; pass it as `route`"
            )
        forms: dict[type, Any] = {str: str(value)}
        with contextlib.suppress(ArithmeticError):
            if (number := Decimal(str(value))).is_finite():
                forms[Decimal] = number
        for low, high, group in self._ranges:
            kind = type(high if low is None else low)
            form = forms.get(kind)
            if (low is None and high is None) or (
                form is not None and (low is None or low <= form) and (high is None or form <= high)
            ):
                return None if group == ANY else group
        raise Unrouted(f"the {self.field} of this request for {service} is in no range of {self._name}")
