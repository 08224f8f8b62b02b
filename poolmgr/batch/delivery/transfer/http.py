"""Uploads reports to a receiver. docs/reports.md has the protocol."""

from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote

import httpx

from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.errors import http_error, tls_context
from poolmgr.batch.delivery.transfer.report_file import NameTaken, ReportFile
from poolmgr.errors import Error

_SMALLEST_CHUNK = 2**10
# A password can be corrected, the receiver's disk can be cleared, and damaged bytes can be sent again.
_TEMPORARY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class _TooLarge(Exception):
    """A proxy has refused a post for its size."""


def send(node: ReportNode, files: Iterable[ReportFile]) -> None:
    with httpx.Client(
        base_url=f"{node.origin}/SchedulerTransfer/{node.site}/",
        auth=(node.user, node.password.reveal()) if node.user and node.password else None,
        verify=tls_context(node.ca_file) if node.protocol == "https" else False,
        timeout=node.timeout,
    ) as client:
        limit = max(node.chunk_size, node.chunk_threshold)
        for report in files:
            chunk = node.chunk_size if report.size > node.chunk_threshold else report.size
            offset = _post(client, report, 0, 0)  # An empty post asks how much is there already.
            while offset is not None:
                sent, size = offset, min(chunk, limit, report.size - offset)
                try:
                    offset = _post(client, report, sent, sent + size)
                except _TooLarge:
                    limit = size // 2
                    continue
                if offset is not None and offset <= sent:
                    raise Error(f"the receiver took none of {report.name} from byte {sent} on")


def _post(client: httpx.Client, report: ReportFile, start: int, end: int) -> int | None:
    """Send a range of bytes. Return how many the receiver now has, or None if it has published the file."""
    headers = {
        "Upload-Offset": str(start),
        "Upload-Length": str(report.size),
        "Upload-SHA256": report.digest,
        "Upload-Replace": "yes" if report.replaces else "no",
        "Content-Length": str(end - start),
    }
    reply = client.post(quote(report.name), content=report.blocks(start, end), headers=headers)
    if reply.status_code == HTTPStatus.CREATED and reply.headers.get("Upload-SHA256") == report.digest:
        return None
    if reply.status_code == HTTPStatus.ACCEPTED and reply.headers.get("Upload-Offset", "").isdecimal():
        return min(int(reply.headers["Upload-Offset"]), report.size)
    if reply.status_code == HTTPStatus.PRECONDITION_FAILED:
        raise NameTaken(report.name)
    if reply.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and end - start > _SMALLEST_CHUNK:
        raise _TooLarge
    words = reply.text[:200].strip() if reply.headers.get("Content-Type", "").startswith("text/plain") else ""
    answer = f"it answered {reply.status_code} {reply.reason_phrase}" + f": {words}" * bool(words)
    raise http_error(answer, reply, _TEMPORARY)
