"""Reads where the databases and the output are, and hides their passwords.

Runners need no more than this, so it imports little.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath

from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.config.files import error_from
from poolmgr.config.yaml_tree import Node, read_tree
from ubb.diagnostics import Findings
from ubb.source import SourceText
from ubb.spelling import closest
from ubb.values import Invalid

KEYS = ("database", "output", "application_database")

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_POSTGRES = re.compile(r"([^:/@]*(:[^@]*)?@)?(\[[^\]@]*\]|[^/:?@\s]*)(:\d{1,5})?([/?][^@]*)?")
_FORMS = "write sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/NAME"
_USER = re.compile(r"://[^:]*+:")
_MISTYPED_USER = re.compile(r":(?![\s/])")
_ABOUT_DATABASE = re.compile("database|postgres|host", re.IGNORECASE)
_WITHOUT_HOST = re.compile(r"://[^:/@\s\[]*+:(?!\d{1,5}(?:[/?\"'\s]|$))(.+)")
_PARAMETER = re.compile(r"password ?=(.+)", re.IGNORECASE)
_KEY = re.compile(r"(?:password|webhook)['\"]?: ++(?!\{ *(?:env|file): )(.+?)(?=, \w+: |$)", re.IGNORECASE)


class _Unset(Invalid):
    """A variable in a database's URL is not set."""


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
        return _database_url(_expand_variables(written, environ), absolute)

    def value(key: str, parse: Callable[[str], str], default: str) -> str:
        node = nodes.get(key)
        try:
            if node is None or node.empty:
                return default and parse(default)
            if not node.text.strip():
                raise Invalid("takes one line of text", "write it after the colon, or leave the key out")
            return parse(node.text.strip())
        except Invalid as error:
            report = findings.warning if isinstance(error, _Unset) and not here else findings.error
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


def _expand_variables(url: str, environ: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name is None or name in environ:
            return environ[name] if name else "$"
        around = [(start, end) for start, end in secret_ranges(url) if start <= match.start() < end]
        if around and match[1] and not (name.isupper() and match.span() in around):
            # The variable's name may be a part of the password, so the message leaves it out.
            raise _Unset("has a $ in its password, and no such variable is set", "write $$ for a $ itself")
        raise _Unset(f"needs ${name}, which is not set", "set it in the environment, or in an ENVFILE")

    return _VARIABLE.sub(value, url)


def _database_url(url: str, absolute: Callable[[str], str]) -> str:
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


def redacted_source(name: str, text: str) -> SourceText:
    """Return a source whose excerpts show stars in place of passwords."""
    source = SourceText(name, text)
    for offset, line in zip(source.line_starts, text.split("\n"), strict=True):
        for start, end in secret_ranges(line):
            source.hide(offset + start, offset + end)
    return source


def secret_ranges(line: str) -> Iterator[tuple[int, int]]:
    """Find the secrets in one line. This parses no YAML, since the file may not be valid."""
    login = line.rpartition("@")[0]
    if user := _USER.search(login) or (_ABOUT_DATABASE.search(line) and _MISTYPED_USER.search(login)):
        yield user.end(), len(login)
    elif rest := _WITHOUT_HOST.search(line):
        yield rest.span(1)
    if parameter := _PARAMETER.search(line):
        yield parameter.span(1)
    yield from (key.span(1) for key in _KEY.finditer(line))
