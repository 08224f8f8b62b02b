"""YAML as nodes whose scalars are still text, or the reason why it is not YAML."""

import re

import yaml

_LARGEST = 2**20
_FALSE_BLANK = re.compile("(?:^ *|[:-])\xa0", re.MULTILINE)


class Malformed(Exception):
    """`position` counts characters, and is None for a fault of the whole file."""

    def __init__(self, problem: str, fix: str, position: int | None = None) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem = problem
        self.fix = fix
        self.position = position


def compose(text: str) -> yaml.Node | None:
    """None if it is empty. Aliases are shared nodes, so the result may be cyclic, or vast when walked."""
    if len(text.encode()) > _LARGEST:
        raise Malformed("the file is larger than 1 MB", "check that it is the right file")
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _explained(text, error) from None
    except yaml.reader.ReaderError as error:
        raise Malformed("YAML allows no control characters", "remove it", error.position) from None
    except RecursionError:
        raise Malformed("the file is nested too deeply", "check its brackets and indents") from None
    except (ValueError, OverflowError):
        raise Malformed("a \\U escape is not a character", "put text with a \\ in single quotes") from None
    return root


def _explained(text: str, error: yaml.MarkedYAMLError) -> Malformed:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    mark, fix = error.problem_mark, "check the indents and quotes"
    if "'\\t'" in problem:
        fix = "indent and separate with spaces, not tabs"
    elif "cannot start any token" in problem:
        fix = "remove it, or put the value that it starts in quotes"
    elif "single document" in problem:
        fix = "remove this ---"
    elif "alias" in problem:
        fix = "put a value that starts with * in quotes; an alias needs its &anchor further up"
    elif "escape" in problem:
        fix = "put text with a \\ in single quotes"
    elif "expected ':'" in problem:
        mark, fix = error.context_mark, "write `key: value`, with a blank after the colon"
    elif "quoted scalar" in problem:
        mark, fix = error.context_mark, "close the quote"
    elif "while parsing a flow" in problem and error.context_mark:
        line = text.count("\n", 0, error.context_mark.index) + 1
        fix = f"close the bracket of line {line}, and put values that hold any of {{ }} [ ] , ? in quotes"
    # It looks like a blank, and the parser stumbles only further on.
    if blank := _FALSE_BLANK.search(text):
        line = text.count("\n", 0, blank.start()) + 1
        fix = f"replace the non-breaking space on line {line} with a plain one; else {fix}"
    return Malformed(f"this is not YAML ({problem})", fix, mark.index if mark else None)
