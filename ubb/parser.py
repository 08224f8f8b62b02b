"""Groups tokens into sections, entries and assignments, whose values are still text.

*RESOURCES holds `KEYWORD value`. Elsewhere, a word that starts a line and has no `=` after it names a new
entry, so indentation means nothing. After a mistake, reading goes on at the next assignment or line.
"""

from dataclasses import dataclass, field

from ubb.diagnostics import Findings, brief
from ubb.keywords import RESOURCES, SECTIONS
from ubb.lexer import Token, TokenKind, tokenize
from ubb.schema import Section
from ubb.source import SourceText, Span
from ubb.spelling import closest

MAX_ERRORS = 500

_VALUES = (TokenKind.WORD, TokenKind.STRING, TokenKind.BROKEN)
_ENDS = (TokenKind.SECTION, TokenKind.END)

_FIXES_BY_FIRST_CHARACTER = {
    "\\": "remove it: an entry goes on over the next line by itself",
    ";": "start a comment with #",
    "/": "start a comment with #, and put a path with blanks in double quotes",
}


@dataclass(frozen=True)
class Assignment:
    keyword: Token
    values: tuple[Token, ...]  # the items of a comma list

    @property
    def span(self) -> Span:
        return self.keyword.span.through(self.values[-1].span)


@dataclass
class Clause:
    """An entry, a `DEFAULT:`, or the body of *RESOURCES."""

    name: Token
    assignments: list[Assignment] = field(default_factory=list)
    complete: bool = True  # false when part of it could not be read

    @property
    def is_default(self) -> bool:
        return self.name.kind is TokenKind.WORD and self.name.text.upper() == "DEFAULT:"


@dataclass(frozen=True)
class Block:
    section: Section
    clauses: list[Clause]


def parse(source: SourceText, findings: Findings) -> list[Block] | None:
    """Return the file's sections in order, or None if it has too many mistakes to be a UBBCONFIG."""
    try:
        return _Parser(source, findings).blocks()
    except _TooManyErrors:
        findings.error(None, f"stopped reading after {MAX_ERRORS} errors", "is this a UBBCONFIG file?")
        return None


class _TooManyErrors(Exception):
    pass


class _Parser:
    def __init__(self, source: SourceText, findings: Findings) -> None:
        self._findings = findings
        self._tokens = tokenize(source, findings)
        self._end = Token(TokenKind.END, "", Span(source, len(source.text), len(source.text)), True)
        self._token = next(self._tokens, self._end)
        self._next = next(self._tokens, self._end)

    def blocks(self) -> list[Block]:
        if self._token.kind not in _ENDS:
            fix = "start with a section such as *SERVERS; a comment starts with #"
            self._findings.error(self._token.span, "this text is outside any section", fix)
            self._skip_section()
        blocks = []
        while self._token.kind is TokenKind.SECTION:
            header = self._take()
            section = self._section(header)
            if section is None:
                self._skip_section()
            elif section is RESOURCES:
                blocks.append(Block(section, [self._resources(header)]))
            else:
                blocks.append(Block(section, self._entries(section)))
        return blocks

    def _section(self, header: Token) -> Section | None:
        if section := SECTIONS.get(header.text.upper()):
            return section
        meant = closest(header.text, SECTIONS)
        fix = f"did you mean *{meant}?" if meant else "the sections are *" + ", *".join(SECTIONS)
        self._findings.error(header.span, f"unknown section *{brief(header.text)}", fix)
        return SECTIONS[meant] if meant else None

    def _resources(self, header: Token) -> Clause:
        clause = Clause(header)
        while self._token.kind not in _ENDS:
            if self._token.kind is TokenKind.WORD and (
                self._token.starts_line or self._at_keyword(RESOURCES)
            ):
                self._assignment(clause, RESOURCES)
            else:
                self._skip_unexpected(clause, RESOURCES)
        return clause

    def _entries(self, section: Section) -> list[Clause]:
        clauses: list[Clause] = []
        while self._token.kind not in _ENDS:
            if self._at_assignment() and not clauses:
                fix = "start the entry with its name, or with DEFAULT:"
                self._findings.error(self._token.span, f"{brief(self._token.text)} belongs to no entry", fix)
                clauses.append(Clause(self._token._replace(text="DEFAULT:"), complete=False))
            elif self._at_assignment():
                self._assignment(clauses[-1], section)
            elif self._at_name(section, first=not clauses):
                clauses.append(Clause(self._take()))
            else:
                self._skip_unexpected(clauses[-1] if clauses else Clause(self._token), section)
        return clauses

    def _assignment(self, clause: Clause, section: Section) -> None:
        keyword = self._take()
        if self._token.kind is TokenKind.EQUALS:
            self._take()
        values = []
        while self._at_value(section):
            values.append(self._take())
            if self._token.kind is not TokenKind.COMMA:
                clause.assignments.append(Assignment(keyword, tuple(values)))
                return
            self._take()
        problem = "has no value after its comma" if values else "has no value"
        fix = "remove the comma: blanks separate keywords" if values else "give it one, or remove it"
        self._findings.error(keyword.span, f"{brief(keyword.text)} {problem}", fix)
        clause.complete = False

    def _skip_unexpected(self, clause: Clause, section: Section) -> None:
        clause.complete = False
        token = self._token
        if self._at_keyword(section):
            self._findings.error(token.span, f"{token.text} needs = and a value", f"write {token.text}=VALUE")
        elif token.kind is not TokenKind.BROKEN and self._next.kind is not TokenKind.BROKEN:
            fix = "put a value with blanks or = in double quotes, and start each entry on its own line"
            fix = _FIXES_BY_FIRST_CHARACTER.get(token.text[:1], fix)
            self._findings.error(token.span, f"unexpected {brief(token.text)}", fix)
        self._take()
        while not (self._token.starts_line or self._at_assignment()):
            self._take()

    def _at_assignment(self) -> bool:
        return self._token.kind is TokenKind.WORD and self._next.kind is TokenKind.EQUALS

    def _at_keyword(self, section: Section) -> bool:
        return self._token.kind is TokenKind.WORD and self._token.text.upper() in section.keywords

    def _at_name(self, section: Section, *, first: bool) -> bool:
        if self._token.kind not in _VALUES or not (first or self._token.starts_line):
            return False
        # `MIN 2` on a line of its own has lost its `=`, but a server may well be called `user`.
        lost_equals = self._at_keyword(section) and self._token.text.isupper() and self._token.span.column > 1
        return first or not lost_equals

    def _at_value(self, section: Section) -> bool:
        if self._token.kind not in _VALUES:
            return False
        if self._next.kind is TokenKind.EQUALS:
            return not (self._token.starts_line or self._at_keyword(section))
        if self._token.kind is TokenKind.WORD and self._token.starts_line:
            return self._token.span.column > 1 and not self._at_keyword(section)
        return True

    def _skip_section(self) -> None:
        while self._token.kind not in _ENDS:
            self._take()

    def _take(self) -> Token:
        if self._findings.errors >= MAX_ERRORS:
            raise _TooManyErrors
        taken, self._token, self._next = self._token, self._next, next(self._tokens, self._end)
        return taken
