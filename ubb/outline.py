"""Reduces a document to plain text values, and writes those out in a normal form.

The normal form has no comments and no `DEFAULT:`, and has sections and keywords in the order of their table.
"""

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from ubb import keywords as kw
from ubb.clopt import normalized
from ubb.document import Document, Record
from ubb.lexer import SECRET_KEYWORDS, Token, escape, hidden_text, masked_text
from ubb.schema import Keyword, Section
from ubb.secrets import MASK, mask_variable, mask_words

_BARE = re.compile(r"[A-Za-z0-9_]+")
_RESERVED = {
    "DEFAULT",
    *kw.SECTIONS,
    *(name for section in kw.SECTIONS.values() for name in section.keywords),
}
_MAY_HOLD_SECRETS = (kw.CLOPT, kw.COMMAND, kw.RCMD, kw.DATABASE, kw.NATS)
_WIDTH = 100


class Secrets(Enum):
    MASKED = auto()
    NEEDED = auto()  # all but OPENINFO and CLOSEINFO, which have no use here
    ALL = auto()


class OutlineEntry(NamedTuple):
    name: str
    values: dict[Keyword[Any], tuple[str, ...]]


Outline = dict[Section, list[OutlineEntry]]  # every section, with one item for each record


def outline(document: Document, secrets: Secrets) -> Outline:
    return {
        section: [
            _item(record, secrets)
            for record in ([document.resources] if section is kw.RESOURCES else document[section])
        ]
        for section in kw.SECTIONS.values()
    }


def write(sections: Outline) -> str:
    blocks = [
        "\n".join([f"*{section.name}", *(line for item in items for line in _lines(section, item))])
        for section, items in sections.items()
        if items
    ]
    return "\n\n".join(blocks) + "\n"


def _item(record: Record, secrets: Secrets) -> OutlineEntry:
    values = {
        keyword: tuple(_text(keyword, token, secrets) for token in written.tokens)
        for keyword, written in record.written.items()
    }
    return OutlineEntry(record.name, {keyword: texts for keyword, texts in values.items() if texts != ("",)})


def _text(keyword: Keyword[Any], token: Token, secrets: Secrets) -> str:
    text = token.text
    if keyword.name in SECRET_KEYWORDS:
        text = hidden_text(token)
        return text if secrets is Secrets.ALL or not text else MASK
    if secrets is Secrets.MASKED:
        text = masked_text(token)
        if keyword is kw.ENVIRONMENT:
            text = mask_variable(text)
        elif keyword in _MAY_HOLD_SECRETS:
            text = mask_words(text)
    return normalized(text) if keyword is kw.CLOPT and text else text


def _lines(section: Section, item: OutlineEntry) -> list[str]:
    written = [
        # A bare OPENINFO would run on into the keywords after it.
        (name, list(map(_string if name in SECRET_KEYWORDS else _word, item.values[keyword])))
        for name, keyword in section.keywords.items()
        if keyword in item.values
    ]
    if section is kw.RESOURCES:
        return [
            f"{name:<15} " + (",\n\t\t" if name == kw.ENVIRONMENT.name else ",").join(words)
            for name, words in written
        ]
    lines = [_word(item.name)]
    for name, words in written:
        assignment = f"{name}={','.join(words)}"
        if len(lines[-1].expandtabs()) + len(assignment) < _WIDTH:
            lines[-1] += f" {assignment}"
        else:
            lines.append(f"\t{assignment}")
    return lines


def _word(text: str) -> str:
    upper = text.upper()
    bare = _BARE.fullmatch(text) and upper not in _RESERVED and not upper.startswith(SECRET_KEYWORDS)
    return text if bare else _string(text)


def _string(text: str) -> str:
    return f'"{escape(text)}"'
