"""The file that QMCONFIG names. `qmadmin` writes queue spaces into it, and a domain reads them."""

import json
import os
import tempfile
from collections.abc import Iterable
from dataclasses import asdict

from poolmgr.config.codec import from_json
from poolmgr.config.files import Unreadable, note_read, read_text
from poolmgr.config.settings import SpaceDefinition

_MARK = "# Written by poolmgr's qmadmin. It defines queues, and holds no messages.\n"


def read_device(path: str) -> dict[str, SpaceDefinition]:
    """Return the spaces by name, or raise Unreadable. A file that is missing or empty has none."""
    note_read(path)
    if not os.path.exists(path):
        return {}
    if os.path.isfile(path) and os.access(path, os.R_OK) and not _is_ours(path):
        raise Unreadable("is not poolmgr's, and may be a real Tuxedo's", "name another file")
    try:
        saved = json.loads(read_text(path).removeprefix(_MARK) or "[]")
        return {it["name"]: from_json(SpaceDefinition, it) for it in saved}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unreadable("is damaged", "delete it, and run qmadmin again") from None


def write_device(path: str, spaces: Iterable[SpaceDefinition]) -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=os.path.dirname(path), delete=False) as new:
        new.write(_MARK + json.dumps(list(map(asdict, spaces)), indent=1) + "\n")
    os.chmod(new.name, 0o644)
    os.replace(new.name, path)


def _is_ours(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MARK)) in (b"", _MARK.encode())
