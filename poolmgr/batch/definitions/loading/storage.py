"""Reads where the databases and the output are, and hides their passwords.

Runners need no more than this, so it imports little.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import PurePath

from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.config.databases import Unset, database_url, secret_ranges
from poolmgr.config.files import error_from
from poolmgr.config.yaml_tree import Node, read_tree
from ubb.diagnostics import Findings
from ubb.source import SourceText
from ubb.spelling import closest
from ubb.values import Invalid

KEYS = ("database", "output", "application_database")


def read_storage(
    path: str | os.PathLike[str], environ: Mapping[str, str] = os.environ, *, text: str | None = None
) -> StorageConfig:
    """Read the storage keys alone. Raise Error if they are wrong, or if the file is not YAML."""
    path = os.fspath(path)
    findings = Findings(path)
    root = read_tree(
        path, findings, text=text, make_source=redacted_source, only=lambda key: bool(_intended_key(key))
    )
    if root is None:
        raise error_from(findings.in_order())
    if not isinstance(root.value, dict) and not root.empty:
        findings.error(root.span, "the file must be made of `key: value` pairs", "put a blank after a colon")
    nodes = root.value if isinstance(root.value, dict) else {}
    for key, node in nodes.items():
        if key not in KEYS and (meant := _intended_key(key)) and meant not in nodes:
            findings.error(node.head, f"the file has no key {node.name}", f"did you mean {meant}?")
    storage = parse_storage(path, nodes, environ, findings)
    if findings.errors:
        raise error_from(findings.in_order())
    return storage


def parse_storage(
    path: str, nodes: Mapping[str, Node], environ: Mapping[str, str], findings: Findings, *, here: bool = True
) -> StorageConfig:
    """Parse the storage keys. If the file is not for use `here`, an unset variable is only a warning."""
    file = os.path.abspath(path)

    def absolute(written: str) -> str:
        return os.path.abspath(os.path.join(os.path.dirname(file), os.path.expanduser(written)))

    def database(written: str) -> str:
        return database_url(written, environ, absolute)

    def value(key: str, parse: Callable[[str], str], default: str) -> str:
        node = nodes.get(key)
        try:
            if node is None or node.empty:
                return default and parse(default)
            if not node.text.strip():
                raise Invalid("takes one line of text", "write it after the colon, or leave the key out")
            return parse(node.text.strip())
        except Invalid as error:
            report = findings.warning if isinstance(error, Unset) and not here else findings.error
            report(node.span if node else None, f"{key} {error.problem}", error.fix)
            return ""

    output = value("output", absolute, f"{PurePath(file).stem}-output")
    own = value("database", database, "sqlite:///batch.db")
    application = value("application_database", database, "")
    if own == application and own.startswith("sqlite"):
        message = "a long transaction in the scheduler's own SQLite file would stop the scheduler"
        findings.error(nodes["application_database"].span, message, "name another file")
    return StorageConfig(file, own, output, application)


def _intended_key(key: str) -> str | None:
    """Return the storage key that this key resembles. A misspelt `database` must not select the default."""
    return None if key.startswith("x-") else closest(key.partition(":")[0], KEYS)


def redacted_source(name: str, text: str) -> SourceText:
    """Return a source whose excerpts show stars in place of passwords."""
    source = SourceText(name, text)
    for offset, line in zip(source.line_starts, text.split("\n"), strict=True):
        for start, end in secret_ranges(line):
            source.hide(offset + start, offset + end)
    return source
