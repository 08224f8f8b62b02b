"""Tokens to sections, entries and assignments, whose values are still text.

*RESOURCES holds `KEYWORD value`. Elsewhere, a word that starts a line and has no `=` after it names a new
entry, so indentation means nothing. After a mistake, reading goes on at the next assignment or line.
"""

from dataclasses import dataclass, field

from ubb.diagnostics import Findings, brief
from ubb.keywords import RESOURCES, SECTIONS
from ubb.lexer import Shape, Token, tokenize
from ubb.schema import Section
from ubb.source import Source, Span
from ubb.spelling import closest

MOST_ERRORS = 500

_VALUES = (Shape.WORD, Shape.STRING, Shape.BROKEN)
_ENDS = (Shape.SECTION, Shape.END)

_HABITS = {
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
    sound: bool = True  # false when part of it could not be read

    @property
    def is_default(self) -> bool:
        return self.name.shape is Shape.WORD and self.name.text.upper() == "DEFAULT:"


@dataclass(frozen=True)
class Block:
    section: Section
    clauses: list[Clause]


def parse(source: Source, findings: Findings) -> list[Block] | None:
    """The file's sections in order, or None if it has so many mistakes that it must be something else."""
    try:
        return _Parser(source, findings).blocks()
    except _Hopeless:
        findings.error(None, f"stopped reading after {MOST_ERRORS} errors", "is this a UBBCONFIG file?")
        return None


class _Hopeless(Exception):
    pass


class _Parser:
    def __init__(self, source: Source, findings: Findings) -> None:
        self._findings = findings
        self._tokens = tokenize(source, findings)
        self._end = Token(Shape.END, "", Span(source, len(source.text), len(source.text)), True)
        self._this = next(self._tokens, self._end)
        self._next = next(self._tokens, self._end)

    def blocks(self) -> list[Block]:
        if self._this.shape not in _ENDS:
            fix = "start with a section such as *SERVERS; a comment starts with #"
            self._findings.error(self._this.span, "this text is outside any section", fix)
            self._skip_section()
        blocks = []
        while self._this.shape is Shape.SECTION:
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
        while self._this.shape not in _ENDS:
            if self._this.shape is Shape.WORD and (self._this.starts_line or self._at_keyword(RESOURCES)):
                self._assignment(clause, RESOURCES)
            else:
                self._stray(clause, RESOURCES)
        return clause

    def _entries(self, section: Section) -> list[Clause]:
        clauses: list[Clause] = []
        while self._this.shape not in _ENDS:
            if self._at_assignment() and not clauses:
                fix = "start the entry with its name, or with DEFAULT:"
                self._findings.error(self._this.span, f"{brief(self._this.text)} belongs to no entry", fix)
                clauses.append(Clause(self._this._replace(text="DEFAULT:"), sound=False))
            elif self._at_assignment():
                self._assignment(clauses[-1], section)
            elif self._at_name(section, first=not clauses):
                clauses.append(Clause(self._take()))
            else:
                self._stray(clauses[-1] if clauses else Clause(self._this), section)
        return clauses

    def _assignment(self, clause: Clause, section: Section) -> None:
        keyword = self._take()
        if self._this.shape is Shape.EQUALS:
            self._take()
        values = []
        while self._at_value(section):
            values.append(self._take())
            if self._this.shape is not Shape.COMMA:
                clause.assignments.append(Assignment(keyword, tuple(values)))
                return
            self._take()
        problem = "has no value after its comma" if values else "has no value"
        fix = "remove the comma: blanks separate keywords" if values else "give it one, or remove it"
        self._findings.error(keyword.span, f"{brief(keyword.text)} {problem}", fix)
        clause.sound = False

    def _stray(self, clause: Clause, section: Section) -> None:
        clause.sound = False
        token = self._this
        if self._at_keyword(section):
            self._findings.error(token.span, f"{token.text} needs = and a value", f"write {token.text}=VALUE")
        elif token.shape is not Shape.BROKEN and self._next.shape is not Shape.BROKEN:
            fix = "put a value with blanks or = in double quotes, and start each entry on its own line"
            fix = _HABITS.get(token.text[:1], fix)
            self._findings.error(token.span, f"unexpected {brief(token.text)}", fix)
        self._take()
        while not (self._this.starts_line or self._at_assignment()):
            self._take()

    def _at_assignment(self) -> bool:
        return self._this.shape is Shape.WORD and self._next.shape is Shape.EQUALS

    def _at_keyword(self, section: Section) -> bool:
        return self._this.shape is Shape.WORD and self._this.text.upper() in section.keywords

    def _at_name(self, section: Section, *, first: bool) -> bool:
        if self._this.shape not in _VALUES or not (first or self._this.starts_line):
            return False
        # `MIN 2` on a line of its own has lost its `=`, but a server may well be called `user`.
        lost_equals = self._at_keyword(section) and self._this.text.isupper() and self._this.span.column > 1
        return first or not lost_equals

    def _at_value(self, section: Section) -> bool:
        if self._this.shape not in _VALUES:
            return False
        if self._next.shape is Shape.EQUALS:
            return not (self._this.starts_line or self._at_keyword(section))
        if self._this.shape is Shape.WORD and self._this.starts_line:
            return self._this.span.column > 1 and not self._at_keyword(section)
        return True

    def _skip_section(self) -> None:
        while self._this.shape not in _ENDS:
            self._take()

    def _take(self) -> Token:
        if self._findings.errors >= MOST_ERRORS:
            raise _Hopeless
        taken, self._this, self._next = self._this, self._next, next(self._tokens, self._end)
        return taken
