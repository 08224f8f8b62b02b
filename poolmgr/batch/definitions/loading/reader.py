"""Nodes to typed values. A bad value is reported and left out, so that the rest can still be checked."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import EnumType
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from poolmgr.batch.definitions.loading.tree import Node
from poolmgr.batch.definitions.model.values import Model, Name
from ubb.diagnostics import Findings, suggest
from ubb.spelling import closest
from ubb.values import Invalid

M = TypeVar("M", bound=Model)

_REFUSALS = {
    "bool_parsing": ("is neither true nor false", "write true or false"),
    "int_parsing": ("is not a whole number", "write one such as 5"),
    "float_parsing": ("is not a number", "write one such as 85"),
    "greater_than": ("is out of range", "write a value above {gt:g}"),
    "greater_than_equal": ("is out of range", "the least is {ge:g}"),
    "less_than_equal": ("is out of range", "the most is {le:.0f}"),
}
_STRAY = "put a blank after the colon, and a value that has commas in quotes"


@dataclass
class Fields:
    """The keys of one entry. One with nothing after it is left out."""

    node: Node
    given: dict[str, Node] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)  # keys that a reported mistake may have been meant as


class Reader:
    def __init__(self, findings: Findings, folder: str) -> None:
        self.folder = folder
        self.findings = findings
        # The names that may be referred to, by noun. Any name will do for a noun that is not here.
        self.known: dict[str, Collection[str]] = {}

    def refuse(self, node: Node, problem: str, fix: str) -> None:
        """`problem` finishes a sentence that starts with the value."""
        if not isinstance(node.value, str):
            self.findings.error(node.head, f"{node.name} {problem}", fix)
        else:
            label = f"{node.name}: {node.shown}" if node.key else node.shown
            self.findings.error(node.span, f"{label} {problem}", fix)

    def refuse_empty_lists(self, *nodes: Node | None) -> None:
        """For keys that mean everything when left out, which is the opposite."""
        for node in nodes:
            if node and node.value == []:
                self.refuse(node, "is an empty list", "fill it in, or leave the key out")

    def doubt_bare_seconds(self, node: Node | None, likely: str) -> None:
        """For a duration that PeopleSoft counts in a larger unit."""
        if node and node.text.isdecimal() and node.text.strip("0"):
            fix = f"write {node.shown}{likely[0]} for {likely}, or {node.shown}s"
            self.findings.warning(node.span, "a duration without a unit is in seconds", fix)

    def pairs(self, node: Node | None) -> dict[str, Node]:
        if node is None or node.empty:
            return {}
        if isinstance(node.value, dict):
            return node.value
        if isinstance(node.value, list):
            fix = "remove the dashes or [ ]"
        else:
            fix = (
                "put a blank after each colon"
                if ":" in node.value
                else "check its indent, or write {KEY: VALUE}"
            )
        self.refuse(node, "is not made of `key: value` pairs", fix)
        return {}

    def items(self, node: Node | None) -> list[Node]:
        """A single value stands for a list of one."""
        if node is None or node.empty:
            return []
        return (
            [replace(item, key=node.key) for item in node.value] if isinstance(node.value, list) else [node]
        )

    def named(self, node: Node | None) -> Iterator[tuple[Node, Node]]:
        """Keys and values, from pairs, or from a list whose items are pairs or keys alone."""
        seen = set()
        for item in self.items(node):
            pairs = item.value.values() if isinstance(item.value, dict) else [Node("", item.span, True, item)]
            for value in pairs:
                assert value.key
                if value.key.text in seen:
                    self.refuse(value.key, "is given twice", "remove one")
                seen.add(value.key.text)
                yield value.key, value

    def entries(self, node: Node | None) -> dict[str, Node]:
        """A section's entries that are well named."""
        return {name: entry for name, entry in self.pairs(node).items() if self.value(entry.key, Name)}

    def fields(self, node: Node, keys: Collection[str]) -> Fields:
        fields = Fields(node)
        if not (node.empty or isinstance(node.value, dict)):
            fields.doubtful.update(keys)
        for key, value in self.pairs(node).items():
            if key in keys and not value.empty:
                fields.given[key] = value
            elif key not in keys and key != "description":
                word, colon, _ = key.partition(":")
                fix = suggest(word, keys, f"the keys are {', '.join(keys)}")
                message = f"{node.name} has no key {value.name}"
                self.findings.error(value.head, message, _STRAY if colon or value.stray else fix)
                fields.doubtful.add(closest(word, keys) or "")
        return fields

    def one_of(self, fields: Fields, *keys: str) -> str | None:
        given = [key for key in fields.given if key in keys]
        if len(given) > 1:
            message = f"{fields.node.name} has both `{given[0]}` and `{given[1]}`"
            self.findings.error(fields.given[given[1]].head, message, "remove one")
        elif not given and fields.doubtful.isdisjoint(keys):
            wanted = " or ".join(f"`{key}`" for key in keys)
            self.findings.error(fields.node.head, f"{fields.node.name} needs {wanted}", "add it")
        return given[0] if given else None

    def together(self, fields: Fields, *keys: str) -> None:
        if not fields.given.keys().isdisjoint(keys):
            for key in keys:
                self.one_of(fields, key)

    def values(self, fields: Fields, kinds: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the keys in `kinds` that are given and good."""
        found = {key: self.value(node, kinds[key]) for key, node in fields.given.items() if key in kinds}
        return {key: value for key, value in found.items() if value is not None}

    def value(self, node: Node | None, kind: Any) -> Any:
        """None if it is missing or bad."""
        if node is None:
            return None
        core = _core(kind)
        if get_origin(core) is dict:
            return self._plain_pairs(node)
        if get_origin(core) is tuple:
            parts = [self._scalar(item, kind, listed=True) for item in self.items(node)]
            return None if None in parts else tuple(value for part in parts for value in part)
        return self._scalar(node, kind, listed=False)

    def reference(self, node: Node | None, noun: str) -> str | None:
        name: str | None = self.value(node, Name)
        known = self.known.get(noun)
        if node is None or name is None or known is None or name in known:
            return name
        fix = suggest(name, known, f"correct the name, or define that {noun}")
        self.findings.error(node.span, f"there is no {noun} {node.shown}", fix)
        return None

    def words(self, node: Node | None) -> list[Node]:
        """The items of a list, each of which may have commas between several."""
        return [
            replace(item, value=part.strip()) if "," in item.text else item
            for item in self.items(node)
            for part in item.text.split(",")
        ]

    def references(self, node: Node | None, noun: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.reference(word, noun) for word in self.words(node)))))

    def path(self, node: Node | None) -> str | None:
        written: str | None = self.value(node, str)
        return written and os.path.abspath(os.path.join(self.folder, os.path.expanduser(written)))

    def build(self, model: type[M], node: Node, values: Mapping[str, Any]) -> M | None:
        """For a model that has rules about several of its values together."""
        try:
            return model.model_validate(values)
        except ValidationError as error:
            problem, fix = _refusal(error)
            self.findings.error(node.head, f"{node.name} {problem}", fix)
            return None

    def _plain_pairs(self, node: Node) -> dict[str, Any]:
        pairs = self.pairs(node)
        for value in pairs.values():
            if value.stray:
                self.findings.error(value.head, f"{value.name} is a key without a value", _STRAY)
        return {key: self._plain(value) for key, value in pairs.items()}

    def _plain(self, node: Node) -> Any:
        if isinstance(node.value, list):
            return [self._plain(item) for item in node.value]
        return node.value if isinstance(node.value, str) else self._plain_pairs(node)

    def _scalar(self, node: Node, kind: Any, *, listed: bool) -> Any:
        if not isinstance(node.value, str):
            fix = "put it in quotes if it has brackets, or a colon and a blank"
            self.findings.error(node.span, f"{node.name} takes a single value here", fix)
            return None
        text = node.value
        if choices := _choices(kind):
            text = text.lower().replace("-", "_").replace(" ", "_")
            if text not in choices:
                self.refuse(node, f"is not one of {', '.join(choices)}", suggest(text, choices, "choose one"))
                return None
        try:
            return _adapter(kind).validate_python([text] if listed else text)
        except ValidationError as error:
            self.refuse(node, *_refusal(error))
            return None


def kinds(model: type, *names: str) -> dict[str, Any]:
    return {name: model.__annotations__[name] for name in names}


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _core(kind: Any) -> Any:
    """The type without its constraints, and without None."""
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    return kind


def _choices(kind: Any) -> list[str]:
    core: Any = _core(kind)
    return list(
        map(str, core if isinstance(core, EnumType) else get_args(core) * (get_origin(core) is Literal))
    )


def _refusal(error: ValidationError) -> tuple[str, str]:
    first = error.errors()[0]
    context = first.get("ctx", {})
    if isinstance(cause := context.get("error"), Invalid):
        return cause.problem, cause.fix
    problem, fix = _REFUSALS.get(first["type"], ("is not a value that it takes", "correct it"))
    return problem, fix.format(**context)
