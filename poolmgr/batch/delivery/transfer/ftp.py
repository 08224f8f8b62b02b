"""Uploads reports by FTP. FTP has no standard hash, so each file is read back before it gets its name."""

import contextlib
import ftplib
import hashlib
import socket
import ssl
from collections.abc import Iterable
from pathlib import PurePosixPath

from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.errors import DeliveryError, tls_context
from poolmgr.batch.delivery.transfer.report_file import BLOCK_SIZE, NameTaken, ReportFile
from poolmgr.errors import Error


class _Ftps(ftplib.FTP_TLS):
    """Most servers insist that a data connection resume the session of the control connection."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        assert isinstance(self.sock, ssl.SSLSocket)
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        return self.context.wrap_socket(data, server_hostname=self.host, session=self.sock.session), size


def send(node: ReportNode, files: Iterable[ReportFile]) -> None:
    server = _Ftps(context=tls_context(node.ca_file)) if node.protocol == "ftps" else ftplib.FTP()
    try:
        server.connect(node.host, node.port, node.timeout)
        server.login(node.user or "", node.password.reveal() if node.password else "")
        if isinstance(server, _Ftps):
            server.prot_p()
        if node.path:
            server.cwd(node.path)
        for report in files:
            _store(server, report)
    except ftplib.error_perm as error:  # 530 is a refused login, or a server that has too many users.
        raise DeliveryError(str(error), permanent=not str(error).startswith("530")) from None
    finally:
        server.close()


def _store(server: ftplib.FTP, report: ReportFile) -> None:
    if not report.replaces:
        with contextlib.suppress(ftplib.error_perm):  # there is no such file
            if _digest(server, report.name) != report.digest:
                raise NameTaken(report.name)
            return
    target = PurePosixPath(report.name)
    for folder in reversed(target.parents[:-1]):
        with contextlib.suppress(ftplib.error_perm):  # it is there already, or storing will fail too
            server.mkd(str(folder))
    part = str(target.with_name(f".{report.digest}.part"))
    with report.path.open("rb") as file:
        server.storbinary(f"STOR {part}", file, BLOCK_SIZE)
    if _digest(server, part) != report.digest:
        server.delete(part)
        raise Error(f"the copy of {report.name} has another hash")
    server.rename(part, report.name)


def _digest(server: ftplib.FTP, name: str) -> str:
    digest = hashlib.sha256()
    server.retrbinary(f"RETR {name}", digest.update, BLOCK_SIZE)
    return digest.hexdigest()
