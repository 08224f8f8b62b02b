"""Delivers a run's report: it chooses the files, sends them to the report node, and sets the retries."""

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
from poolmgr.batch.delivery.transfer import SENDERS, NameTaken, ReportFile, digest_of
from poolmgr.batch.execution import output
from poolmgr.batch.store import outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage
from poolmgr.errors import Error

_FAILED = "cannot post to"


def deliver_report(message: OutboxMessage, definitions: Definitions, _: Database) -> str | None:
    assert message.server and message.instance
    if (settings := definitions.agent(message.server).distribution) is None:
        raise Error(f"{message.server} no longer has a `distribution`")
    node, folder = definitions.report_nodes[settings.node], definitions.storage.output
    reports = Path(output.folder_of(folder, message.instance))
    log = Path(output.path_of(folder, message.instance))
    try:
        paths = _files(reports) if message.body["web"] else ()
        files = {path.relative_to(reports).as_posix(): path for path in paths}
        if settings.system_files and log.exists():
            files.setdefault(log.name, log)
        if files:
            return _send(node, message, files, folder)
        if (message.message or "").startswith(_FAILED):  # An earlier attempt found files.
            raise Error(f"its files are no longer in {reports}")
    except DeliveryError as error:
        cause = f"{_FAILED} {node.name}: {error}"
        raise DeliveryError(cause, permanent=error.permanent, retry_after=error.retry_after) from None
    except (Error, OSError, EOFError, ftplib.Error, httpx.HTTPError) as error:
        raise Error(f"{_FAILED} {node.name}: {str(error) or 'it closed the connection'}") from None
    return None


def _send(node: ReportNode, message: OutboxMessage, paths: dict[str, Path], folder: str) -> str:
    """Send the files, and return their address. If another run has had the instance, use a subfolder."""
    assert message.instance
    send, address = SENDERS[node.protocol], node.address_of(message.instance)
    files = {name: _report_file(f"{message.instance}/{name}", path) for name, path in paths.items()}
    if not output.is_reused(folder, message.instance):
        record = Path(output.posted_list_of(folder, message.instance))
        posted = set(record.read_text("utf-8").splitlines() if record.exists() else ())
        with contextlib.suppress(NameTaken):
            send(node, [it._replace(replaces=address + name in posted) for name, it in files.items()])
            with contextlib.suppress(OSError):  # then a later attempt's files go to a subfolder
                record.write_text("\n".join(posted | {address + name for name in files}), "utf-8")
            return address
    own = f"run-{to_datetime(message.created):%Y%m%dT%H%M%S.%fZ}/"
    send(node, [it._replace(name=f"{message.instance}/{own}{name}") for name, it in files.items()])
    return address + own


def _files(folder: Path) -> Iterator[Path]:
    """List the files that are not hidden. A link to a folder is listed as it is, and refused later."""
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        if not path.name.startswith("."):
            yield from _files(path) if path.is_dir() and not path.is_symlink() else [path]


def _report_file(name: str, path: Path) -> ReportFile:
    if not path.is_file():
        raise Error(f"{path} is not an ordinary file")
    if not name.isprintable() or "\\" in name:
        raise Error(f"{os.fspath(path)!r} has a character that a report's name may not")
    return ReportFile(name, path, path.stat().st_size, digest_of(path))


def _retry_delay(message: OutboxMessage, definitions: Definitions, _: float) -> float | None:
    settings = definitions.agent(message.server or "").distribution
    return settings.interval if settings and message.attempts < settings.max_attempts else None


HANDLERS = {outbox.REPORT: DeliveryHandler(deliver_report, _retry_delay)}
