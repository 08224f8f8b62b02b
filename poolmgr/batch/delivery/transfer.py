"""Copies report files to a report node: into a folder, by FTP, or by HTTP."""

import contextlib
import ftplib
import hashlib
import os
import socket
import ssl
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

import httpx

from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.errors import DeliveryError, http_error, tls_context
from poolmgr.errors import Error

BLOCK_SIZE = 2**18
_SMALLEST_CHUNK = 2**10
# A password can be corrected, the receiver's disk can be cleared, and damaged bytes can be sent again.
_TEMPORARY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class NameTaken(Error):
    """The node has a different file under a report's name, and the report may not replace it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it has another run's file under the name {name}")


class ReportFile(NamedTuple):
    """A file on its way to a node. It is never in memory whole."""

    name: str  # below the node's own folder, with slashes
    path: Path
    size: int
    digest: str
    replaces: bool = False  # an earlier attempt of the same request has posted a file of this name

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        with self.path.open("rb") as file:
            file.seek(start)
            while block := file.read(min(BLOCK_SIZE, end - file.tell())):
                yield block


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def publish(part: Path, target: Path) -> None:
    """Rename a finished file, and flush it so that it survives a power cut."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _flush(part)
    part.replace(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _send_to_directory(node: ReportNode, files: Iterable[ReportFile]) -> None:
    root = Path(node.path or "")
    if not root.is_dir():  # it may be a disk that is not mounted, so it is not created
        raise Error(f"there is no folder {root}; create it")
    for report in files:
        target = root / report.name
        if not report.replaces and target.exists() and digest_of(target) != report.digest:
            raise NameTaken(report.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        part = target.with_name(f".{report.digest}.part")
        try:
            with part.open("wb") as file:
                file.writelines(report.blocks())
            if digest_of(part) != report.digest:
                raise Error(f"the copy of {report.name} has another hash")
            publish(part, target)
        finally:
            part.unlink(missing_ok=True)


class _Ftps(ftplib.FTP_TLS):
    """Most servers insist that a data connection resume the session of the control connection."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        assert isinstance(self.sock, ssl.SSLSocket)
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        return self.context.wrap_socket(data, server_hostname=self.host, session=self.sock.session), size


def _send_by_ftp(node: ReportNode, files: Iterable[ReportFile]) -> None:
    """FTP has no standard hash, so each file is read back before it gets its name."""
    server = _Ftps(context=tls_context(node.ca_file)) if node.protocol == "ftps" else ftplib.FTP()
    try:
        server.connect(node.host, node.port, node.timeout)
        server.login(node.user or "", node.password.reveal() if node.password else "")
        if isinstance(server, _Ftps):
            server.prot_p()
        if node.path:
            server.cwd(node.path)
        for report in files:
            _ftp_store(server, report)
    except ftplib.error_perm as error:  # 530 is a refused login, or a server that has too many users.
        raise DeliveryError(str(error), permanent=not str(error).startswith("530")) from None
    finally:
        server.close()


def _ftp_store(server: ftplib.FTP, report: ReportFile) -> None:
    if not report.replaces:
        with contextlib.suppress(ftplib.error_perm):  # there is no such file
            if _ftp_digest(server, report.name) != report.digest:
                raise NameTaken(report.name)
            return
    target = PurePosixPath(report.name)
    for folder in reversed(target.parents[:-1]):
        with contextlib.suppress(ftplib.error_perm):  # it is there already, or storing will fail too
            server.mkd(str(folder))
    part = str(target.with_name(f".{report.digest}.part"))
    with report.path.open("rb") as file:
        server.storbinary(f"STOR {part}", file, BLOCK_SIZE)
    if _ftp_digest(server, part) != report.digest:
        server.delete(part)
        raise Error(f"the copy of {report.name} has another hash")
    server.rename(part, report.name)


def _ftp_digest(server: ftplib.FTP, name: str) -> str:
    digest = hashlib.sha256()
    server.retrbinary(f"RETR {name}", digest.update, BLOCK_SIZE)
    return digest.hexdigest()


class _TooLarge(Exception):
    """A proxy has refused a post for its size."""


def _send_by_http(node: ReportNode, files: Iterable[ReportFile]) -> None:
    """Upload to a receiver. docs/reports.md has the protocol."""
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


SENDERS = {"directory": _send_to_directory, "ftp": _send_by_ftp, "ftps": _send_by_ftp}
SENDERS |= {"http": _send_by_http, "https": _send_by_http}
