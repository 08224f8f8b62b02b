"""Prints batch requests: as one line, as a table, or field by field."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from poolmgr.batch.api.request import Request, format_time, summarize
from poolmgr.cli.output import echo_table, one_line


def echo_details(fields: Mapping[str, Any]) -> None:
    """Print a line for each field that has a value."""
    given = {key: value for key, value in fields.items() if value not in (None, (), [], {})}
    echo_table(("", ""), [(key.replace("_", " "), _text(value)) for key, value in given.items()])


def _text(value: Any) -> str | None:
    if isinstance(value, datetime):
        return format_time(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def summary(request: Request) -> str:
    reason = summarize(request)
    return one_line(f"{request.instance} {request.name}: {request.status}" + f": {reason}" * bool(reason))


def echo_requests(requests: Iterable[tuple[int, Request]]) -> None:
    """Print a table of (depth, request) pairs. The depth within a job indents the name."""
    rows = (
        (
            *(request.instance, "  " * depth + request.name, request.status, request.user, request.server),
            *(format_time(request.started or request.due), summarize(request)),
        )
        for depth, request in requests
    )
    echo_table(("INSTANCE", "NAME", "STATUS", "USER", "SERVER", "TIME", "REMARK"), rows, "no requests")
