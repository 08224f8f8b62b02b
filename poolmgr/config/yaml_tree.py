"""Reads a YAML file into a tree of nodes, with its aliases and merges resolved.

Each node knows its position in the file. A scalar stays text until the key that holds it gives it a type,
so `no`, `08` and `17:00` mean what was typed. yaml_reader.py takes values from the tree.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import yaml

from poolmgr.config.files import read_or_report
from ubb.diagnostics import Findings, brief
from ubb.source import SourceText, Span

_MAX_BYTES = 2**20
_MAX_DEPTH = 50
_NESTING_FIX = "check its brackets and indents"
_MAX_EXPANDED = 4 * 2**20  # the largest `Node.size`
_NOT_TEXT = re.compile("[\0\ud800-\udfff\ufffd]")
_NON_BREAKING_SPACE = re.compile("(?:^ *|[:-])\xa0", re.MULTILINE)
_FIXES = {  # by a part of the parser's message; the first match counts
    "'\\t'": "indent and separate with spaces, not tabs",
    "cannot start any token": "remove it, or put the value that it starts in quotes",
    "single document": "remove this ---",
    "alias": "put a value that starts with * in quotes; an alias needs its &anchor further up",
    "escape": "put text with a \\ in single quotes",
}


@dataclass(frozen=True, eq=False)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    span: Span
    empty: bool = False  # nothing was written, or `~` or `null`
    key: "Node | None" = None  # the key of this node, or of the list that holds it
    size: int = 10  # characters with aliases expanded, plus ten for each value
    depth: int = 0

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def shown(self) -> str:
        """The node's text for a message: shortened, and without secrets."""
        source, start, end = self.span
        redacted = source.shown[start:end]
        return brief(self.text if redacted == source.text[start:end] else redacted)

    @property
    def name(self) -> str:
        return self.key.shown if self.key else "the file"

    @property
    def head(self) -> Span:
        """The position for a message about the whole node."""
        return self.key.span if self.key else self.span

    @property
    def lacks_colon(self) -> bool:
        """Whether the node's key has no colon of its own, as YAML reads `{a:1}` and the b of `{a: 1,b}`."""
        source, start, end = self.span
        return start == end > self.head.start and ":" not in source.text[self.head.end : start]

    def labelled(self, label: str) -> "Node":
        """Return this node under a name for messages, which then point at the node and not at a key."""
        return replace(self, key=Node(label, self.span))


class _FatalError(Exception):
    """A mistake that stops the reading. `position` counts characters, and is None for the whole file."""

    def __init__(self, problem: str, fix: str, position: int | None = None) -> None:
        self.problem, self.fix, self.position = problem, fix, position


def read_tree(
    path: str,
    findings: Findings,
    *,
    text: str | None = None,
    make_source: Callable[[str, str], SourceText] = SourceText,
    only: Callable[[str], bool] | None = None,
    strict: bool = True,
) -> Node | None:
    """Return the file's root node, or None if there is no tree to give. Mistakes go to `findings`.

    `text` replaces the file's contents, and `make_source` may hide secrets from messages. `only` chooses the
    top-level keys to read. `strict` refuses tags, and escapes such as NUL that a database cannot store.
    """
    if text is None and (text := read_or_report(path, findings)) is None:
        return None
    source = make_source(path, text)
    try:
        if (root := _compose(source.text)) is None:
            return Node("", Span(source, 0, 0), empty=True)
        if only and isinstance(root, yaml.MappingNode):
            pairs = (pair for pair in root.value if isinstance(pair[0], yaml.ScalarNode))
            root.value = [(key, value) for key, value in pairs if key.value == "<<" or only(key.value)]
        return _TreeBuilder(source, findings, strict).node(root, 0)
    except _FatalError as error:
        if (at := error.position) is None:
            findings.error(None, error.problem, error.fix)
        elif source.shown[max(0, at - 1) : at + 1] != source.text[max(0, at - 1) : at + 1]:
            # The parser's own message would quote a part of the secret.
            fix = "put the URL in single quotes, and write the password's punctuation as %XX"
            findings.error(Span(source, at, at + 1), "this is not YAML", fix)
        else:
            findings.error(Span(source, at, at + 1), error.problem, error.fix)
        return None


def _compose(text: str) -> yaml.Node | None:
    """Parse the text. An alias shares its anchor's node, so the result may be cyclic, or vast when walked."""
    if len(text.encode()) > _MAX_BYTES:
        raise _FatalError("the file is larger than 1 MB", "check that it is the right file")
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _explain(text, error) from None
    except yaml.reader.ReaderError as error:
        raise _FatalError("YAML allows no control characters", "remove it", error.position) from None
    except RecursionError:
        raise _FatalError("the file is nested too deeply", _NESTING_FIX) from None
    except (ValueError, OverflowError):
        raise _FatalError("a \\U escape is not a character", _FIXES["escape"]) from None
    return root


def _explain(text: str, error: yaml.MarkedYAMLError) -> _FatalError:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    mark, fix = error.problem_mark, "check the indents and quotes"
    if part := next((part for part in _FIXES if part in problem), None):
        fix = _FIXES[part]
    elif "expected ':'" in problem:
        mark, fix = error.context_mark, "write `key: value`, with a blank after the colon"
    elif "quoted scalar" in problem:
        mark, fix = error.context_mark, "close the quote"
    elif "while parsing a flow" in problem and error.context_mark:
        line = text.count("\n", 0, error.context_mark.index) + 1
        fix = f"close the bracket of line {line}, and put values that hold any of {{ }} [ ] , ? in quotes"
    # A non-breaking space looks like a blank, and the parser fails only further on.
    if blank := _NON_BREAKING_SPACE.search(text):
        line = text.count("\n", 0, blank.start()) + 1
        fix = f"replace the non-breaking space on line {line} with a plain one; else {fix}"
    return _FatalError(f"this is not YAML ({problem})", fix, mark.index if mark else None)


class _TreeBuilder:
    def __init__(self, source: SourceText, findings: Findings, strict: bool) -> None:
        self._source = source
        self._findings = findings
        self._strict = strict
        self._built: dict[yaml.Node, Node | None] = {}  # None while a node is being built

    def node(self, raw: yaml.Node, level: int) -> Node:
        at = raw.start_mark.index
        if raw not in self._built and level <= _MAX_DEPTH:
            self._built[raw] = None
            self._built[raw] = self._build(raw, level)
        node = self._built.get(raw)
        if level + (node.depth if node else 0) > _MAX_DEPTH:
            raise _FatalError(f"this is nested more than {_MAX_DEPTH} deep", _NESTING_FIX, at)
        if node is None:
            raise _FatalError("this holds an alias of itself", "remove that alias", at)
        if node.size > _MAX_EXPANDED:
            raise _FatalError("this is too large once its aliases are expanded", "use fewer aliases", at)
        return node

    def _build(self, raw: yaml.Node, level: int) -> Node:
        span = Span(self._source, raw.start_mark.index, raw.end_mark.index)
        if self._strict and not raw.tag.startswith("tag:yaml.org,2002:"):
            self._findings.error(span, "tags mean nothing here", "put a value that starts with ! in quotes")
        if isinstance(raw, yaml.ScalarNode):
            text = _NOT_TEXT.sub("?", raw.value) if self._strict else raw.value
            if text != raw.value or ("\ufffd" in text and "\ufffd" in self._source.text):
                self._findings.error(span, "this is not UTF-8 text", "save the file as UTF-8")
            empty = raw.style is None and raw.value in ("", "~", "null", "Null", "NULL")
            return Node(text, span, empty, size=10 + len(raw.value))
        is_list = isinstance(raw, yaml.SequenceNode)
        children = raw.value if is_list else [part for pair in raw.value for part in pair]
        parts = [self.node(part, level + 1) for part in children]
        size = 10 + sum(part.size for part in parts)
        depth = 1 + max((part.depth for part in parts), default=0)
        value = parts if is_list or size > _MAX_EXPANDED else self._pairs(parts[::2], parts[1::2])
        return Node(value, span, size=size, depth=depth)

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
