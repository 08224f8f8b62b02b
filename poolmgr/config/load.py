"""Reads a .ubb file or a .ubx template into settings, and reports everything that is wrong with it."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from poolmgr.config.build import build_settings
from poolmgr.config.databases import secret_ranges
from poolmgr.config.files import read_or_report
from poolmgr.config.settings import NO_INPUTS, Entry, Inputs, Settings
from poolmgr.config.templates import is_template, read_template
from poolmgr.errors import Error
from ubb import keywords as kw
from ubb.diagnostics import Diagnostic, Findings, Severity
from ubb.document import Document, Record, read
from ubb.lexer import masked_text
from ubb.outline import Secrets, outline, write
from ubb.secrets import MASK
from ubb.servers import number_entries, on_machine
from ubb.source import SourceText, Span
from ubb.values import Invalid

# A further check from a higher layer. It is given each entry with its record in the file.
Inspector = Callable[[list[tuple[Entry, Record]], bool], Iterable[Diagnostic]]  # true for a replica


@dataclass(frozen=True)
class LoadResult:
    settings: Settings | None  # None exactly when a diagnostic is an error
    diagnostics: tuple[Diagnostic, ...]
    document: Document | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.settings is not None

    def require(self, consequence: str) -> tuple[Settings, Document]:
        """Return what was loaded, or raise an Error that starts with `consequence` and shows the errors."""
        if self.settings is None or self.document is None:
            errors = [found.render() for found in self.diagnostics if found.severity is Severity.ERROR]
            raise Error("\n".join([f"{consequence}: the file has errors", *errors]))
        return self.settings, self.document

    def to_json(self) -> dict[str, Any]:
        servers = []
        if self.settings and self.document:
            placed = number_entries(self.document, Findings(self.settings.path))
            placed = on_machine(self.document, placed, self.settings.machine)
            servers = [_entry_json(e, s.record) for e, s in zip(self.settings.entries, placed, strict=True)]
        return {"ok": self.ok, "diagnostics": [*map(diagnostic_json, self.diagnostics)], "servers": servers}


def load(
    path: str, *, programs: bool = True, inputs: Inputs = NO_INPUTS, inspect: Inspector = lambda *_: ()
) -> LoadResult:
    """Load a file without raising on bad input. If `programs` is false, only it and its .cfg are read."""
    findings = Findings(path)
    if (document := _read_document(path, inputs, findings)) is None:
        return LoadResult(None, findings.in_order())
    servers = number_entries(document, findings)
    settings = build_settings(os.path.abspath(path), document, servers, findings, programs, inputs)
    servers = on_machine(document, servers, settings.machine)
    is_replica = settings.network is not None and len(document[kw.MACHINES]) < 2
    further = inspect([(e, s.record) for e, s in zip(settings.entries, servers, strict=True)], is_replica)
    diagnostics = sorted([*findings.in_order(), *further], key=lambda d: d.severity is Severity.NOTE)
    if any(diagnostic.severity is Severity.ERROR for diagnostic in diagnostics):
        return LoadResult(None, tuple(diagnostics))
    settings = dataclasses.replace(
        settings,
        inputs=dataclasses.replace(inputs, cfg=inputs.cfg and os.path.abspath(inputs.cfg)),
        text=write(outline(document, Secrets.NEEDED)),
        masked_text=write(outline(document, Secrets.MASKED)),
    )
    return LoadResult(settings, tuple(diagnostics), document)


def _read_document(path: str, inputs: Inputs, findings: Findings) -> Document | None:
    if (text := read_or_report(path, findings)) is None:
        return None
    source = SourceText(path, text)
    for found in re.finditer(r"(?im)^.*(?:database|postgres|nats|tls://).*", text):
        for start, end in secret_ranges(found[0]):
            source.hide(found.start() + start, found.start() + end)
    document = read_template(source, inputs, findings) if is_template(path) else read(source, findings)
    if masked := re.search(rf"(?m)^[^#\n]*?({re.escape(MASK)})(?!\*)(?<!\*{{6}})", source.text):
        fix = "write the secret in its place, or use `poolmgr unload --secrets`"
        findings.warning(
            Span(source, *masked.span(1)), "these stars are what `unload` shows for a secret", fix
        )
    return document


def diagnostic_json(diagnostic: Diagnostic) -> dict[str, Any]:
    keys = ("file", "line", "column", "message", "fix", "blocks_boot")
    return {"severity": diagnostic.severity.value} | {key: getattr(diagnostic, key) for key in keys}


def _entry_json(entry: Entry, record: Record) -> dict[str, Any]:
    return {
        **{key: getattr(entry, key) for key in ("name", "group", "srvid", "min", "max", "rqaddr")},
        "args": _shown_args(record),
        "spawn": dataclasses.asdict(entry.spawn) if entry.spawn else None,
        "target_wait": entry.target_wait,
    }


def _shown_args(record: Record) -> list[str]:
    """Return the program's arguments, without the secrets of a template's macros."""
    command, options = (
        masked_text(record.written[keyword].tokens[0]) if record.has(keyword) else ""
        for keyword in (kw.COMMAND, kw.CLOPT)
    )
    try:
        return [*(kw.COMMAND.type.parse(command)[1:] if command else ()), *kw.CLOPT.type.parse(options).args]
    except Invalid:  # a secret held one of a pair of quotes
        return [MASK]
