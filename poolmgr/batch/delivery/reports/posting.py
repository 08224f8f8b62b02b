"""Which files of a run are posted, and how often that is tried."""

import contextlib
import ftplib
import os
from collections.abc import Iterator
from pathlib import Path

import httpx

from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.dispatcher import DeliveryHandler
from poolmgr.batch.delivery.errors import DeliveryError
from poolmgr.batch.delivery.reports import directory, ftp, http
from poolmgr.batch.delivery.reports.report_file import NameTaken, ReportFile, digest_of
from poolmgr.batch.execution import output
from poolmgr.batch.store import outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage
from poolmgr.errors import Error

_FAILED = "cannot post to"
_SENDERS = {
    "directory": directory.send,
    "ftp": ftp.send,
    "ftps": ftp.send,
    "http": http.send,
    "https": http.send,
}


def _post(errand: OutboxMessage, definitions: Definitions, _: Database) -> str | None:
    assert errand.server and errand.instance
    if (settings := definitions.agent(errand.server).distribution) is None:
        raise Error(f"{errand.server} no longer has a `distribution`")
    node, folder = definitions.report_nodes[settings.node], definitions.storage.output
    reports, log = (
        Path(output.folder_of(folder, errand.instance)),
        Path(output.path_of(folder, errand.instance)),
    )
    try:
        files = (
            {path.relative_to(reports).as_posix(): path for path in _files(reports)}
            if errand.body["web"]
            else {}
        )
        if settings.system_files and log.exists():
            files.setdefault(log.name, log)
        if files:
            return _send(node, errand, files, folder)
        if (errand.message or "").startswith(_FAILED):  # so it had some
            raise Error(f"its files are no longer in {reports}")
    except DeliveryError as error:
        message = f"{_FAILED} {node.name}: {error}"
        raise DeliveryError(message, permanent=error.permanent, retry_after=error.retry_after) from None
    except (Error, OSError, EOFError, ftplib.Error, httpx.HTTPError) as error:
        raise Error(f"{_FAILED} {node.name}: {str(error) or 'it closed the connection'}") from None
    return None


def _send(node: ReportNode, errand: OutboxMessage, files: dict[str, Path], folder: str) -> str:
    """Returns their address. If another run has had the instance, they go to a subfolder."""
    assert errand.instance
    send, address = _SENDERS[node.protocol], node.address_of(errand.instance)
    parcels = {name: _parcel(f"{errand.instance}/{name}", path) for name, path in files.items()}
    if not output.is_reused(folder, errand.instance):
        record = Path(output.posted_list_of(folder, errand.instance))
        posted = set(record.read_text("utf-8").splitlines() if record.exists() else ())
        with contextlib.suppress(NameTaken):
            send(node, [it._replace(replaces=address + name in posted) for name, it in parcels.items()])
            with contextlib.suppress(OSError):  # then a later attempt's files go to a subfolder
                record.write_text("\n".join(posted | {address + name for name in parcels}), "utf-8")
            return address
    own = f"run-{to_datetime(errand.created):%Y%m%dT%H%M%S.%fZ}/"
    send(node, [it._replace(name=f"{errand.instance}/{own}{name}") for name, it in parcels.items()])
    return address + own


def _files(folder: Path) -> Iterator[Path]:
    """Without hidden ones. A link to a folder is not followed, and so is refused as no file."""
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        if not path.name.startswith("."):
            yield from _files(path) if path.is_dir() and not path.is_symlink() else [path]


def _parcel(name: str, path: Path) -> ReportFile:
    if not path.is_file():
        raise Error(f"{path} is not an ordinary file")
    if not name.isprintable() or "\\" in name:
        raise Error(f"{os.fspath(path)!r} has a character that a report's name may not")
    return ReportFile(name, path, path.stat().st_size, digest_of(path))


def _pause(errand: OutboxMessage, definitions: Definitions, _: float) -> float | None:
    settings = definitions.agent(errand.server or "").distribution
    return settings.interval if settings and errand.attempts < settings.max_attempts else None


CARRIERS = {outbox.REPORT: DeliveryHandler(_post, _pause)}
