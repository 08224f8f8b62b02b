"""Where the database and the output are. Runners need no more of the file, so this imports little."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

import yaml

from poolmgr.batch.definitions.loading import redaction, tree
from poolmgr.batch.definitions.loading.tree import Node
from poolmgr.config.yaml import Malformed, compose
from ubb.diagnostics import Findings
from ubb.spelling import closest
from ubb.values import Invalid

KEYS = ("database", "output", "application_database")

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_POSTGRES = re.compile(r"([^:/@]*(:[^@]*)?@)?(\[[^\]@]*\]|[^/:?@\s]*)(:\d{1,5})?([/?][^@]*)?")
_FORMS = "write sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/NAME"


@dataclass(frozen=True)
class StorageConfig:
    """All that a runner needs of the file. Paths are absolute."""

    file: str
    database: str = field(repr=False)  # sqlite:////PATH or postgresql://..., which may hold a password
    output: str
    application: str = field(default="", repr=False)  # the database of the processes themselves, if any


class _Unset(Invalid):
    pass


def read_places(
    path: str | os.PathLike[str], environ: Mapping[str, str] = os.environ, *, text: str | None = None
) -> StorageConfig:
    """Raises Error if the file is not YAML, but not for a mistake in what another section says."""
    path = os.fspath(path)
    findings = Findings(path)
    source = None
    try:
        source = tree.open_source(path, text)
        raw = compose(source.text)
        if isinstance(raw, yaml.MappingNode):
            raw.value = [(key, value) for key, value in raw.value if _is_needed(key)]
        root = tree.grow(raw, source, findings)
    except Malformed as error:
        tree.report(error, source, findings)
        raise tree.refusal(findings.in_order()) from None
    if not isinstance(root.value, dict) and not root.empty:
        findings.error(root.span, "the file must be made of `key: value` pairs", "put a blank after a colon")
    nodes = root.value if isinstance(root.value, dict) else {}
    for key, node in nodes.items():
        if key not in KEYS and (meant := _meant(key)) and meant not in nodes:
            findings.error(node.head, f"the file has no key {node.name}", f"did you mean {meant}?")
    found = places(path, nodes, environ, findings)
    if findings.errors:
        raise tree.refusal(findings.in_order())
    return found


def places(
    path: str, nodes: Mapping[str, Node], environ: Mapping[str, str], findings: Findings, *, here: bool = True
) -> StorageConfig:
    """With `here` off, the file is for another host, whose environment may have more in it."""
    file = os.path.abspath(path)

    def absolute(written: str) -> str:
        return os.path.abspath(os.path.join(os.path.dirname(file), os.path.expanduser(written)))

    def database(written: str) -> str:
        return _database(_expanded(written, environ), absolute)

    def value(key: str, parse: Callable[[str], str], default: str) -> str:
        node = nodes.get(key)
        try:
            if node is None or node.empty:
                return default and parse(default)
            if not node.text.strip():
                raise Invalid("takes one line of text", "write it after the colon, or leave the key out")
            return parse(node.text.strip())
        except Invalid as error:
            say = findings.warning if isinstance(error, _Unset) and not here else findings.error
            say(node.span if node else None, f"{key} {error.problem}", error.fix)
            return ""

    output = value("output", absolute, f"{PurePath(file).stem}-output")
    own, application = (
        value("database", database, "sqlite:///batch.db"),
        value("application_database", database, ""),
    )
    if own == application and own.startswith("sqlite"):
        message = "a long transaction in the scheduler's own SQLite file would stop the scheduler"
        findings.error(nodes["application_database"].span, message, "name another file")
    return StorageConfig(file, own, output, application)


def _is_needed(key: yaml.Node) -> bool:
    return isinstance(key, yaml.ScalarNode) and (key.value == "<<" or _meant(key.value) is not None)


def _meant(key: str) -> str | None:
    """A misspelt `database` must not send a runner to the default one."""
    return None if key.startswith("x-") else closest(key.partition(":")[0], KEYS)


def _expanded(url: str, environ: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name is None or name in environ:
            return environ[name] if name else "$"
        around = [(start, end) for start, end in redaction.stretches(url) if start <= match.start() < end]
        if around and match[1] and not (name.isupper() and match.span() in around):
            # This may well be the password itself.
            raise _Unset("has a $ in its password, and no such variable is set", "write $$ for a $ itself")
        raise _Unset(f"needs ${name}, which is not set", "set it in the environment, or in an ENVFILE")

    return _VARIABLE.sub(value, url)


def _database(url: str, absolute: Callable[[str], str]) -> str:
    scheme, separator, rest = url.partition("://")
    if separator and scheme.lower() in ("postgresql", "postgres", "postgresql+psycopg"):
        if not _POSTGRES.fullmatch(rest):
            raise Invalid("is not a PostgreSQL URL", f"{_FORMS}, with %40 for an @ in the user or password")
        return f"postgresql://{rest}"
    if not separator or scheme.lower() != "sqlite":
        raise Invalid("is not an SQLite or PostgreSQL URL", _FORMS)
    if rest in ("", "/") or ":memory:" in rest or "mode=memory" in rest:
        raise Invalid("is in memory, where no other process can see it", "name a file: sqlite:///batch.db")
    if not rest.startswith("/"):
        raise Invalid("has too few slashes", "write sqlite:///RELATIVE or sqlite:////ABSOLUTE")
    if "?" in (path := absolute(rest[1:])):
        raise Invalid("has a ? in its path", "name a file whose path has none, and give no options")
    return f"sqlite:///{path}"
