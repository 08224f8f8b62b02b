"""Reads a PeopleSoft template, with its .cfg and the built-in variables of this host."""

import contextlib
import os
import socket
from pathlib import PurePath

from poolmgr.config.files import read_or_report
from poolmgr.config.settings import Inputs
from ubb import cfg, template
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Document, read
from ubb.macros import Macros, NoCfg
from ubb.source import SourceText

_FROM_ENVIRONMENT = ("TUXDIR", "PS_HOME", "PS_CFG_HOME")


def is_template(path: str) -> bool:
    return path.lower().endswith(".ubx")


def read_template(source: SourceText, inputs: Inputs, findings: Findings) -> Document | None:
    """Expand and parse a template. Return None after an error that leaves nothing to check."""
    path = inputs.cfg or _cfg_beside(source.name)
    values: dict[str, cfg.CfgSetting] | NoCfg = NoCfg(path)
    if inputs.cfg or os.path.lexists(path):
        if (text := read_or_report(path, findings, f"its .cfg, {path},")) is None:
            return None
        values = cfg.read(SourceText(path, text), findings)
    built_in = _built_in(source.name, path)
    generated = template.expand(source, Macros(values, built_in, dict(inputs.values), findings), findings)
    document = read(generated, findings) if generated else None
    if document:
        _drop_generated_envfile(document, built_in["ENVFILE"])
        _note_highwater(document, findings)
    return document


def _cfg_beside(path: str) -> str:
    """Return the path of the .cfg beside a template. The case of its name does not matter."""
    folder, name = os.path.dirname(path), PurePath(path).stem + ".cfg"
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder or "."))
        if name not in names:
            name = next((other for other in names if other.lower() == name.lower()), name)
    return os.path.join(folder, name)


def _built_in(path: str, cfg_path: str) -> dict[str, str]:
    folder = os.path.dirname(os.path.abspath(path))
    return {
        "CFGFILE": os.path.abspath(cfg_path),
        "UBXFILE": os.path.abspath(path),
        "ENVFILE": PurePath(path).stem + ".env",
        "PS_SERVDIR": folder,
        "LOGDIR": os.path.join(folder, "LOGS"),
        "FS": os.sep,
        "MACH": socket.gethostname().partition(".")[0][:30],
        "UID": str(os.geteuid()),
        "GID": str(os.getegid()),
        "IPCKEY": "32769",  # it has no effect here, so the lowest that is valid will do
    } | {name: os.environ[name] for name in _FROM_ENVIRONMENT if os.environ.get(name)}


def _drop_generated_envfile(document: Document, name: str) -> None:
    """Ignore the ENVFILE that PeopleSoft makes from *PS_ENVFILE, since that section is applied directly."""
    if document.resources.has(kw.ENVIRONMENT):
        for machine in document[kw.MACHINES]:
            if os.path.basename(machine.get(kw.MACHINE_ENVFILE) or "") == name:
                del machine.written[kw.MACHINE_ENVFILE]


def _note_highwater(document: Document, findings: Findings) -> None:
    spans = (record[kw.CLOPT].marks_span for record in document[kw.SERVERS])
    if not document.resources.has(kw.HIGHWATER) and (span := next(filter(None, spans), None)):
        findings.note(
            span,
            "PeopleSoft's own reading of a threshold is HIGHWATER REACH, but here depth must exceed "
            "high water; to spawn on reaching it, write HIGHWATER REACH in the template's *RESOURCES",
        )
