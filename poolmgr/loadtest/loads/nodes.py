"""A YAML file as nodes. Scalars stay text until the key that holds them says what they are."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import yaml

from poolmgr.config.yaml import Malformed, compose
from poolmgr.loadtest.loads.inputs import BadInput, read_text
from ubb.diagnostics import brief, suggest

Value = TypeVar("Value")


class Node:
    """`label` is what messages call it."""

    def __init__(self, path: str, label: str, node: yaml.Node) -> None:
        self._path = path
        self._label = label
        self._node = node

    @classmethod
    def read(cls, path: str, label: str) -> "Node":
        text = read_text(path)
        try:
            root = compose(text)
        except Malformed as error:
            line = None if error.position is None else text.count("\n", 0, error.position) + 1
            raise BadInput(path, line, str(error)) from None
        if root is None:
            raise BadInput(path, None, f"the file is empty; it should hold {label}")
        return cls(path, label, root)

    def fault(self, problem: str) -> BadInput:
        return BadInput(self._path, self._node.start_mark.line + 1, problem)

    def value(self, parse: Callable[[str], Value]) -> Value:
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.fault(f"{self._label} takes a single value; put it in quotes if it has brackets")
        try:
            return parse(self._node.value)
        except ValueError as error:
            raise self.fault(f"{self._label}: {error}") from None

    def items(self, label: str) -> list["Node"]:
        if not isinstance(self._node, yaml.SequenceNode) or not self._node.value:
            raise self.fault(f"{self._label} must be a list; start each item with a dash")
        return [Node(self._path, label, item) for item in self._node.value]

    def fields(self, known: Collection[str] | None = None, needed: Collection[str] = ()) -> "Fields":
        """A key with nothing after it has no fields."""
        if not isinstance(self._node, yaml.MappingNode) and self._node.value != "":
            raise self.fault(
                f"{self._label} must be made of `key: value` pairs, with a blank after the colon"
            )
        fields = Fields()
        for key_node, node in self._node.value:
            place = Node(self._path, "a key", key_node)
            key = place.value(str)
            if known is not None and key not in known:
                remedy = suggest(key, known, f"the keys are {', '.join(known)}")
                raise place.fault(f"{self._label} has no key {brief(key)}; {remedy}")
            if key in fields:
                raise place.fault(f"{brief(key)} is given twice; remove one")
            fields[key] = Node(self._path, brief(key), node)
        for key in needed:
            if key not in fields:
                raise self.fault(f"{self._label} needs `{key}:`")
        return fields


class Fields(dict[str, Node]):
    def value(self, key: str, parse: Callable[[str], Value], default: Any = None) -> Value | Any:
        return self[key].value(parse) if key in self else default

    def one_of(self, *keys: str) -> str | None:
        given = [key for key in keys if key in self]
        if len(given) > 1:
            raise self[given[1]].fault(f"{given[0]} and {given[1]} exclude each other; remove one")
        return given[0] if given else None
