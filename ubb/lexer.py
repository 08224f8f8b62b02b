"""Splits a file's text into tokens.

A string may run over lines, so a forgotten quote would swap strings and words in the rest of the file.
So a closing quote counts only when a separator follows it. A string without one is broken, and ends with
its line.

OPENINFO and CLOSEINFO hold passwords and have no use here, so their text never becomes a token.
"""

import functools
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from ubb.diagnostics import Findings
from ubb.source import SourceText, Span
from ubb.spelling import closest

LONGEST_VALUE = 65536

_CURLY = "\u201c\u201d\u201e"
_QUOTES = '"' + _CURLY
_GAP = r"(?:[\s\ufeff\u200b\x1a]++|#[^\n]*+)*+"
_WORD = rf"(?i:DEFAULT:)|[^\s\ufeff\u200b\x1a#=,{_QUOTES}]++"
_TOKEN = re.compile(rf"{_GAP}(?:(?P<word>{_WORD})|(?P<mark>[=,])|(?P<quote>[{_QUOTES}]))?")
_CLOSED = r"(?![^\s,#])"
_STRING = re.compile(
    rf'"((?:[^"\\]|\\.){{0,{LONGEST_VALUE}}}+)"{_CLOSED}'
    rf"|[{_QUOTES}]((?:[^{_QUOTES}\\]|\\.){{0,{LONGEST_VALUE}}}+)[{_QUOTES}]{_CLOSED}",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\([0-7]{1,3}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "f": "\f"}
_ESCAPES = {"\\": "\\\\", '"': '\\"', "=": "\\=", "\n": "\\n", "\t": "\\t"}
# A string that ended in `OPENINFO=` would be taken for one that had lost its closing quote.
_TO_ESCAPE = re.compile(r'[\\"\x00-\x1f\x7f-\x9f]|(?<=INFO)=(?=\s*+\Z)', re.IGNORECASE)

SECRET_KEYWORDS = ("OPENINFO", "CLOSEINFO")
_EQUALS = re.compile(rf"{_GAP}(=){_GAP}")
_BARE_SECRET = re.compile(rf"[^\s{_QUOTES}]*+")
_GROUP_KEYWORD = (
    r"(?:LMID|GRPNO|TMSNAME|TMSCOUNT|ENVFILE|OPENINFO|CLOSEINFO|MRM|SEC_PRINCIPAL_[A-Z]{4,8})\s*+="
)
_AFTER_SECRET = re.compile(rf"[^\S\n]*+(?:[\n#]|\Z)|\s++{_GROUP_KEYWORD}", re.IGNORECASE)
_ANY_KEYWORD = re.compile(r"\s++\w++\s*+=")
_SWALLOWED_SECRET = re.compile(r"(?:OPEN|CLOSE)INFO\s*+=\s*+", re.IGNORECASE)
_PAST_BROKEN_SECRET = re.compile(rf"\n(?:\*|[^\n]*?\b{_GROUP_KEYWORD})|\s{_GROUP_KEYWORD}", re.IGNORECASE)


class TokenKind(Enum):
    SECTION = auto()
    WORD = auto()
    STRING = auto()
    EQUALS = auto()
    COMMA = auto()
    BROKEN = auto()  # a value that has been reported already
    END = auto()


class Token(NamedTuple):
    kind: TokenKind
    text: str
    span: Span
    starts_line: bool

    def part(self, start: int, end: int) -> Span:
        """Return the span of `text[start:end]`, or of the whole token if escapes have shifted the text."""
        quote = int(self.kind is TokenKind.STRING)
        origin = self.span.start + quote
        escaped = self.span.end - self.span.start != len(self.text) + 2 * quote
        if escaped and self.span.source.text.find("\\", origin, origin + end) >= 0:
            return self.span
        return Span(self.span.source, origin + start, origin + end)


def tokenize(source: SourceText, findings: Findings) -> Iterator[Token]:
    text = source.text
    position = 0
    while (match := _TOKEN.match(text, position)) and match.lastgroup:
        start = match.start(match.lastgroup)
        starts_line = position == 0 or text.find("\n", position, start) >= 0
        span = Span(source, start, match.end())
        if match["quote"]:
            token = _string(span, starts_line, findings)
        elif match["mark"]:
            token = Token(
                TokenKind.EQUALS if match["mark"] == "=" else TokenKind.COMMA,
                match["mark"],
                span,
                starts_line,
            )
        else:
            token = _word(match["word"], span, starts_line, findings)
        yield token
        position = token.span.end
        if token.kind is TokenKind.WORD:
            for hidden in _secret_after(token, findings):
                yield hidden
                position = hidden.span.end


def _word(text: str, span: Span, starts_line: bool, findings: Findings) -> Token:
    if text[0] == "*" and starts_line:
        return Token(TokenKind.SECTION, text[1:], span, starts_line)
    if text[0] in "'\u2018\u2019":
        findings.error(span, "single quotes do not make a string", 'use double quotes: "..."')
        return Token(TokenKind.BROKEN, "", _to_line_end(span), starts_line)
    return _check_text(Token(TokenKind.WORD, text, span, starts_line), findings)


def _string(quote: Span, starts_line: bool, findings: Findings) -> Token:
    match = _STRING.match(quote.source.text, quote.start)
    # The quote that seems to close it may be the one that opens a secret.
    reach = Span(quote.source, *match.span()) if match else _to_line_end(quote)
    secret = _SWALLOWED_SECRET.search(quote.source.text, reach.start, reach.end)
    if not match or (secret and secret.end() == reach.end - 1):
        span = reach._replace(end=_hide_broken(quote.source, secret.end())) if secret else reach
        fix = 'end it with " and a blank; a quote inside a string is written \\"'
        findings.error(span, "this string has no closing quote", fix)
        return Token(TokenKind.BROKEN, "", span, starts_line)
    if match[1] is None:
        findings.warning(reach, "curly quotes were read as plain ones", 'retype them as "')
    text = _ESCAPE.sub(_unescape, match[1] or match[2] or "")
    return _check_text(Token(TokenKind.STRING, text, reach, starts_line), findings)


def escape(text: str) -> str:
    """Escape the text so that it can go between double quotes."""
    return _TO_ESCAPE.sub(lambda match: _ESCAPES.get(match[0]) or f"\\{ord(match[0]):03o}", text)


def hidden_text(placeholder: Token) -> str:
    """Return the real value of an OPENINFO or a CLOSEINFO."""
    source, start, end = placeholder.span
    return _unquoted(source.text[start:end])


def masked_text(token: Token) -> str:
    """Return a token's text, with stars for the secrets that macros put in it."""
    source, start, end = token.span
    written = source.masked(start, end)
    return token.text if written is None else _unquoted(written)


def _unquoted(written: str) -> str:
    quoted = _STRING.fullmatch(written)
    return _ESCAPE.sub(_unescape, quoted[1] or quoted[2] or "") if quoted else written


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code, 8)) if code[0] in "01234567" else _ESCAPED.get(code, code)


def _check_text(token: Token, findings: Findings) -> Token:
    if "\ufffd" in token.text:
        findings.error(token.span, "this text is not UTF-8", "save the file as UTF-8")
    elif "\0" in token.text:
        findings.error(token.span, "a value cannot hold a NUL character", "a backslash is written \\\\")
    elif len(token.text) > LONGEST_VALUE:
        findings.error(token.span, f"this value is longer than {LONGEST_VALUE} characters", "shorten it")
    else:
        return token
    return token._replace(kind=TokenKind.BROKEN, text="")


def _to_line_end(span: Span) -> Span:
    end = span.source.text.find("\n", span.start)
    return span._replace(end=len(span.source.text) if end < 0 else end)


@functools.lru_cache(maxsize=256)
def _resembles_secret_keyword(word: str) -> bool:
    return closest(word, SECRET_KEYWORDS, cutoff=0.7) is not None


def _secret_after(word: Token, findings: Findings) -> Iterator[Token]:
    """After OPENINFO or CLOSEINFO, even misspelt, yield the `=` and an empty placeholder for the value."""
    if not 6 <= len(word.text) <= 12:
        return
    source, _, start = word.span
    equals = _EQUALS.match(source.text, start)
    if not (
        _resembles_secret_keyword(word.text) if equals else word.text.upper().startswith(SECRET_KEYWORDS)
    ):
        return
    if equals:
        yield Token(TokenKind.EQUALS, "=", Span(source, *equals.span(1)), False)
        start = equals.end()
    quoted = _STRING.match(source.text, start)
    value = quoted or _BARE_SECRET.match(source.text, start)
    end = value.end() if value else start
    if equals and (
        _AFTER_SECRET.match(source.text, end) or (quoted and _ANY_KEYWORD.match(source.text, end))
    ):
        source.hide(start, end)
        yield Token(TokenKind.STRING, "", Span(source, start, end), False)
    else:
        fix = 'write it as one string, KEYWORD="...", with \\" for a quote inside'
        findings.error(word.span, "this keyword's value, which is not shown, cannot be read", fix)
        yield Token(TokenKind.BROKEN, "", Span(source, start, _hide_broken(source, start)), False)


def _hide_broken(source: SourceText, start: int) -> int:
    """Hide a secret whose end is not known, up to the next thing that is surely not part of it."""
    past = _PAST_BROKEN_SECRET.search(source.text, start)
    end = past.start() if past else len(source.text)
    source.hide(start, end)
    return end
