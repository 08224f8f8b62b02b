"""Copies reports into a folder."""

from collections.abc import Iterable
from pathlib import Path

from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.transfer.report_file import NameTaken, ReportFile, digest_of, publish
from poolmgr.errors import Error


def send(node: ReportNode, files: Iterable[ReportFile]) -> None:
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
