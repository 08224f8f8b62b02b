"""Requests and times as the batch commands print them."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from poolmgr.batch.api.request import Request, remark, shown
from poolmgr.cli.output import one_line, table


def plain(value: Any) -> Any:
    """Fit for JSON, with times in ISO 8601."""
    if isinstance(value, Request):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.isoformat() if isinstance(value, datetime) else value


def details(fields: Mapping[str, Any]) -> str:
    """A line for each that has a value."""
    lines = {
        key.replace("_", " "): _text(value)
        for key, value in fields.items()
        if value not in (None, (), [], {})
    }
    width = max(map(len, lines))
    return "\n".join(f"{key:{width}}  {one_line(text)}" for key, text in lines.items())


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return shown(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def summary(request: Request) -> str:
    return one_line(
        f"{request.instance} {request.name}: {request.status}"
        + f": {remark(request)}" * bool(remark(request))
    )


def listing(requests: Iterable[tuple[int, Request]]) -> str:
    """Each with its depth within a job."""
    rows = (
        (
            it.instance,
            "  " * depth + it.name,
            it.status,
            it.user,
            it.server,
            shown(it.started or it.due),
            remark(it),
        )
        for depth, it in requests
    )
    return table(("INSTANCE", "NAME", "STATUS", "USER", "SERVER", "TIME", "REMARK"), rows)
