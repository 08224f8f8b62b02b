"""A node that is a folder."""

from collections.abc import Iterable
from pathlib import Path

from poolmgr.batch.definitions.model.delivery import ReportNode
from poolmgr.batch.delivery.reports.report_file import NameTaken, ReportFile, digest_of, publish
from poolmgr.errors import Error


def send(node: ReportNode, parcels: Iterable[ReportFile]) -> None:
    root = Path(node.path or "")
    if not root.is_dir():  # it may be a disk that is not mounted, so it is not created
        raise Error(f"there is no folder {root}; create it")
    for parcel in parcels:
        target = root / parcel.name
        if not parcel.replaces and target.exists() and digest_of(target) != parcel.digest:
            raise NameTaken(parcel.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        part = target.with_name(f".{parcel.digest}.part")
        try:
            with part.open("wb") as file:
                file.writelines(parcel.blocks())
            if digest_of(part) != parcel.digest:
                raise Error(f"the copy of {parcel.name} has another hash")
            publish(part, target)
        finally:
            part.unlink(missing_ok=True)
