"""A batch file as a tree of text, with its aliases and merges worked out and every value's place."""

import re
from dataclasses import dataclass, replace

import yaml

from poolmgr.batch.definitions.loading.redaction import guarded
from poolmgr.config.files import Unreadable, read_text
from poolmgr.config.yaml import Malformed
from poolmgr.errors import Error
from ubb.diagnostics import Diagnostic, Findings, Severity, brief
from ubb.source import Source, Span

_DEEPEST = 50
# With aliases expanded, in characters. Each value counts ten more, so that many short ones are heavy too.
_HEAVIEST = 4 * 2**20
_NOT_TEXT = re.compile("[\0\ud800-\udfff\ufffd]")


@dataclass(frozen=True, eq=False)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    span: Span
    empty: bool = False  # nothing was written, or YAML's word for that
    key: "Node | None" = None  # that it, or the list that it is in, stands under
    weight: int = 10
    depth: int = 0

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def shown(self) -> str:
        """Its text, fit to go in a message."""
        source, start, end = self.span
        guarded = source.shown[start:end]
        return brief(self.text if guarded == source.text[start:end] else guarded)

    @property
    def name(self) -> str:
        return self.key.shown if self.key else "the file"

    @property
    def head(self) -> Span:
        """Where to point for something about all of it."""
        return self.key.span if self.key else self.span

    @property
    def stray(self) -> bool:
        """Whether its key has no colon of its own, as YAML reads `{a:1}` and the b of `{a: 1,b}`."""
        source, start, end = self.span
        return start == end > self.head.start and ":" not in source.text[self.head.end : start]


def open_source(path: str, text: str | None = None) -> Source:
    """`text` stands in for what the file holds."""
    try:
        return guarded(path, read_text(path) if text is None else text)
    except Unreadable as error:
        raise Malformed(f"the file {error.problem}", error.fix) from None


def report(error: Malformed, source: Source | None, findings: Findings) -> None:
    if source is None or (at := error.position) is None:
        findings.error(None, error.problem, error.fix)
    elif source.shown[max(0, at - 1) : at + 1] != source.text[max(0, at - 1) : at + 1]:
        # The parser's own words quote what it found.
        fix = "put the URL in single quotes, and write the password's punctuation as %XX"
        findings.error(Span(source, at, at + 1), "this is not YAML", fix)
    else:
        findings.error(Span(source, at, at + 1), error.problem, error.fix)


def refusal(diagnostics: tuple[Diagnostic, ...]) -> Error:
    errors = [found for found in diagnostics if found.severity is Severity.ERROR]
    return Error("\n".join([*(found.render() for found in errors), f"{errors[0].file} has errors"]))


def grow(root: yaml.Node | None, source: Source, findings: Findings) -> Node:
    """Raises Malformed if it would be endless, too deep or too large."""
    return _Grower(source, findings).node(root, 0) if root else Node("", Span(source, 0, 0), empty=True)


class _Grower:
    def __init__(self, source: Source, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self._grown: dict[yaml.Node, Node | None] = {}

    def node(self, raw: yaml.Node, level: int) -> Node:
        at = raw.start_mark.index
        if raw not in self._grown and level <= _DEEPEST:
            self._grown[raw] = None
            self._grown[raw] = self._new(raw, level)
        node = self._grown.get(raw)
        if level + (node.depth if node else 0) > _DEEPEST:
            raise Malformed(f"this is nested more than {_DEEPEST} deep", "check its brackets and indents", at)
        if node is None:
            raise Malformed("this holds an alias of itself", "remove that alias", at)
        if node.weight > _HEAVIEST:
            raise Malformed("this is too large once its aliases are expanded", "use fewer aliases", at)
        return node

    def _new(self, raw: yaml.Node, level: int) -> Node:
        span = Span(self._source, raw.start_mark.index, raw.end_mark.index)
        if not raw.tag.startswith("tag:yaml.org,2002:"):
            self._findings.error(span, "tags mean nothing here", "put a value that starts with ! in quotes")
        if isinstance(raw, yaml.ScalarNode):
            if _NOT_TEXT.search(raw.value):
                self._findings.error(span, "this is not UTF-8 text", "save the file as UTF-8")
            empty = raw.style is None and raw.value in ("", "~", "null", "Null", "NULL")
            return Node(_NOT_TEXT.sub("?", raw.value), span, empty, weight=10 + len(raw.value))
        is_list = isinstance(raw, yaml.SequenceNode)
        raws = raw.value if is_list else [part for pair in raw.value for part in pair]
        parts = [self.node(part, level + 1) for part in raws]
        weight = 10 + sum(part.weight for part in parts)
        depth = 1 + max((part.depth for part in parts), default=0)
        value = parts if is_list or weight > _HEAVIEST else self._pairs(parts[::2], parts[1::2])
        return Node(value, span, weight=weight, depth=depth)

    def _pairs(self, keys: list[Node], values: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(keys, values, strict=True):
            if not isinstance(key.value, str):
                self._findings.error(key.span, "a key must be text", "put a value that has braces in quotes")
            elif key.value == "<<":
                merged = self._merged(key, value) | merged
            elif first := own.get(key.value):
                message = f"{key.shown} is given twice, first on line {first.head.line}"
                self._findings.error(key.span, message, "remove or rename one")
            else:
                own[key.value] = replace(value, key=key)
        return merged | own

    def _merged(self, key: Node, value: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for part in reversed(value.value) if isinstance(value.value, list) else [value]:
            if isinstance(part.value, dict):
                merged |= part.value
            elif not part.empty:
                self._findings.error(key.span, "<< merges only `key: value` pairs", "write <<: *ANCHOR")
        return merged
