"""Turns a file into typed records: it looks up keywords, reads values and applies `DEFAULT:`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from ubb.diagnostics import Findings, brief
from ubb.keywords import RESOURCES, SECTIONS
from ubb.lexer import Token, TokenKind
from ubb.parser import Assignment, Block, Clause, parse
from ubb.schema import Keyword, KeywordRole, Section
from ubb.source import SourceText, Span
from ubb.spelling import closest
from ubb.values import Invalid

T = TypeVar("T")

_UNFILLED = "write a value in place of this macro: only a template, named .ubx, has its macros filled"


class WrittenValue(NamedTuple):
    value: Any  # None if `""` cleared it, or if it was refused
    span: Span
    tokens: tuple[Token, ...]


@dataclass(frozen=True)
class Record:
    """An entry with its defaults, or all of *RESOURCES."""

    name: str
    span: Span
    written: dict[Keyword[Any], WrittenValue]
    doubtful: frozenset[Keyword[Any]] = frozenset()

    def sure(self, *keywords: Keyword[Any]) -> bool:
        """Return False if a mistake that was already reported may have hidden one of these keywords."""
        return self.doubtful.isdisjoint(keywords)

    def get(self, keyword: Keyword[T]) -> T | None:
        """Return the value that the file gives, or None."""
        found = self.written.get(keyword)
        return cast(T, found.value) if found else None

    def __getitem__(self, keyword: Keyword[T]) -> T:
        """Return the value that the file gives, or else the keyword's default."""
        value = self.get(keyword)
        return keyword.default_value if value is None else value

    def has(self, keyword: Keyword[Any]) -> bool:
        return self.get(keyword) is not None

    def at(self, *keywords: Keyword[Any]) -> Span:
        """Return the span of the first of these keywords that has a value, or else of the entry's name."""
        return next((self.written[k].span for k in keywords if self.has(k)), self.span)


@dataclass(frozen=True)
class Document:
    resources: Record
    sections: dict[Section, list[Record]]
    inert: tuple[str, ...]  # the keywords written that have no effect here

    def __getitem__(self, section: Section) -> list[Record]:
        return self.sections.get(section, [])


def read(source: SourceText, findings: Findings) -> Document | None:
    """Return the file's records, or None after reporting that it cannot be read at all."""
    blocks = parse(source, findings)
    if not blocks:
        if not findings.errors:
            findings.error(
                None, "the file has no sections", "write *SERVERS, and under it a line for each server"
            )
        return None
    reader = _RecordReader(findings)
    resources = Record("*RESOURCES", Span(source, 0, 0), {})
    sections: dict[Section, list[Record]] = {}
    for block in blocks:
        if block.section is RESOURCES:
            resources = reader.record(RESOURCES, block.clauses[0], resources)
        else:
            sections.setdefault(block.section, []).extend(reader.entries(block))
    return Document(resources, sections, tuple(reader.inert))


class _RecordReader:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.inert: dict[str, None] = {}

    def entries(self, block: Block) -> list[Record]:
        records = []
        defaults: Record | None = None
        for clause in block.clauses:
            record = self.record(block.section, clause, defaults)
            if clause.is_default:
                defaults = record
            elif self._check_name(block.section, clause):
                records.append(record)
        return records

    def record(self, section: Section, clause: Clause, defaults: Record | None) -> Record:
        own: dict[Keyword[Any], WrittenValue] = {}
        doubtful = set() if clause.complete else set(section.keywords.values())
        for assignment in clause.assignments:
            keyword = section.keywords.get(assignment.keyword.text.upper())
            if keyword is None:
                doubtful.update(self._report_unknown(section, assignment.keyword))
                continue
            if keyword.role is KeywordRole.INERT:
                self.inert[keyword.name] = None
            if earlier := own.get(keyword):
                message = f"{keyword.name} is set again, so its value on line {earlier.span.line} is ignored"
                self._findings.warning(assignment.span, message, "remove one of them")
            errors = self._findings.errors
            own[keyword] = WrittenValue(
                self._value(section, keyword, assignment), assignment.span, assignment.values
            )
            if any(value.kind is TokenKind.BROKEN for value in assignment.values):
                # A broken value may include the rest of its line.
                doubtful.update(section.keywords.values())
            elif self._findings.errors > errors:
                doubtful.add(keyword)
        if defaults:
            own, doubtful = defaults.written | own, doubtful | defaults.doubtful
        return Record(clause.name.text, clause.name.span, own, frozenset(doubtful))

    def _check_name(self, section: Section, clause: Clause) -> bool:
        name = clause.name
        if name.kind is TokenKind.BROKEN or section.entry_name is None:
            return False
        try:
            if name.kind is TokenKind.WORD and name.text == "DEFAULT":
                raise Invalid("lacks its colon", 'write DEFAULT:, or "DEFAULT" for an entry of that name')
            if name.kind is TokenKind.WORD and name.text in SECTIONS and not clause.assignments:
                raise Invalid("lacks a section's star", f"write *{name.text}")
            section.entry_name.parse(name.text)
        except Invalid as error:
            self._findings.error(name.span, f"the name {brief(name.text)} {error.problem}", error.fix)
            return False
        return True

    def _report_unknown(self, section: Section, word: Token) -> list[Keyword[Any]]:
        """Report a keyword that the section lacks, and return the one that was probably meant, if any."""
        name = word.text.upper()
        meant = None
        if owners := [f"*{other.name}" for other in SECTIONS.values() if name in other.keywords]:
            fix = "it belongs in " + " or ".join(owners)
        elif meant := closest(name, section.keywords):
            fix = f"did you mean {meant}?"
        else:
            fix = "remove it; docs/keywords.md lists the keywords"
        self._findings.error(word.span, f"unknown keyword {brief(word.text)} in *{section.name}", fix)
        return [section.keywords[meant]] if meant else []

    def _value(self, section: Section, keyword: Keyword[T], assignment: Assignment) -> T | None:
        text = ",".join(value.text for value in assignment.values)
        if not text or any(value.kind is TokenKind.BROKEN for value in assignment.values):
            return None
        try:
            return keyword.type.read(assignment.values, self._findings)
        except Invalid as error:
            subject = keyword.name + (" " if section is RESOURCES else "=") + brief(text)
            fix = _UNFILLED if text.startswith(("<", "{")) else error.fix
            self._findings.error(assignment.span, f"{subject} {error.problem}", fix)
            return None
