"""Where the database and the output are. Runners need no more of the file, so this imports little."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

import yaml

from poolmgr.batch.definitions import passwords, tree
from poolmgr.batch.definitions.tree import Node
from poolmgr.config.yamltext import Malformed, compose
from ubb.diagnostics import Findings, closest
from ubb.values import Invalid

KEYS = ("database", "output")

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_POSTGRES = re.compile(r"([^:/@]*(:[^@]*)?@)?(\[[^\]@]*\]|[^/:?@\s]*)(:\d{1,5})?([/?][^@]*)?")
_FORMS = "write sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/NAME"


@dataclass(frozen=True)
class Places:
    """All that a runner needs of the file. Paths are absolute."""

    file: str
    database: str = field(repr=False)  # sqlite:////PATH or postgresql://..., which may hold a password
    output: str


class _Unset(Invalid):
    pass


def read_places(path: str | os.PathLike[str], environ: Mapping[str, str] = os.environ) -> Places:
    """Raises Error, but not for a mistake in another part of the file."""
    path = os.fspath(path)
    findings = Findings(path)
    source = None
    try:
        source = tree.open_source(path)
        root = tree.grow(_pruned(source.text), source, findings)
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
) -> Places:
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
                return parse(default)
            if not node.text.strip():
                raise Invalid("takes one line of text", "write it after the colon, or leave the key out")
            return parse(node.text.strip())
        except Invalid as error:
            say = findings.warning if isinstance(error, _Unset) and not here else findings.error
            say(node.span if node else None, f"{key} {error.problem}", error.fix)
            return ""

    output = value("output", absolute, f"{PurePath(file).stem}-output")
    return Places(file, value("database", database, "sqlite:///batch.db"), output)


def _meant(key: str) -> str | None:
    return None if key.startswith("x-") else closest(key.partition(":")[0], KEYS)


def _pruned(text: str) -> yaml.Node | None:
    """The file without its other sections."""
    try:
        root = compose(text)
    except Malformed as error:
        # A pool may grow while the file is half edited. Its sections start at the margin, so can be cut out.
        blocks = re.split(r"(?m)^(?=[^\s#])", text)
        kept = [block if _meant(block) else re.sub(".", " ", block) for block in blocks]
        hidden = (re.search(rf"\b{key}\b['\"]? *:", "".join(kept)) is None and key for key in KEYS)
        if error.position is None or any(
            re.search(rf"(?m)^[^#\n]*\b{k}['\"]? *:", text) for k in hidden if k
        ):
            raise
        root = compose("".join(kept))
    if isinstance(root, yaml.MappingNode):
        root.value = [
            (k, v) for k, v in root.value if k.id == "scalar" and (k.value == "<<" or _meant(k.value))
        ]
    return root


def _expanded(url: str, environ: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name is None or name in environ:
            return environ[name] if name else "$"
        around = [(start, end) for start, end in passwords.stretches(url) if start <= match.start() < end]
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
