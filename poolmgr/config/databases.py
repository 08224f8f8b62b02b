"""Reads the URL of a database, as a .ubb file or a batch file writes it, and finds the passwords in one."""

import re
from collections.abc import Callable, Iterator, Mapping

from ubb.values import Invalid

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_POSTGRES = re.compile(r"([^:/@]*(:[^@]*)?@)?(\[[^\]@]*\]|[^/:?@\s]*)(:\d{1,5})?([/?][^@]*)?")
_FORMS = "write sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/NAME"
_USER = re.compile(r"://[^:]*+:")
_MISTYPED_USER = re.compile(r":(?![\s/])")
_ABOUT_DATABASE = re.compile("database|postgres|host", re.IGNORECASE)
_WITHOUT_HOST = re.compile(r"://[^:/@\s\[]*+:(?!\d{1,5}(?:[/?\"'\s]|$))(.+)")
_PARAMETER = re.compile(r"password ?=(.+)", re.IGNORECASE)
_KEY = re.compile(r"(?:password|webhook)['\"]?: ++(?!\{ *(?:env|file): )(.+?)(?=, \w+: |$)", re.IGNORECASE)


class Unset(Invalid):
    """A variable in a database's URL is not set."""


def expand_variables(url: str, environ: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name is None or name in environ:
            return environ[name] if name else "$"
        around = [(start, end) for start, end in secret_ranges(url) if start <= match.start() < end]
        if around and match[1] and not (name.isupper() and match.span() in around):
            # The variable's name may be a part of the password, so the message leaves it out.
            raise Unset("has a $ in its password, and no such variable is set", "write $$ for a $ itself")
        raise Unset(f"needs ${name}, which is not set", "set it in the environment, or in an ENVFILE")

    return _VARIABLE.sub(value, url)


def database_url(written: str, environ: Mapping[str, str], absolute: Callable[[str], str]) -> str:
    """Return the URL with its variables expanded, and an SQLite file's path absolute. Raises Invalid."""
    scheme, separator, rest = expand_variables(written, environ).partition("://")
    if separator and scheme.lower() in ("postgresql", "postgres", "postgresql+psycopg"):
        if not _POSTGRES.fullmatch(rest):
            raise Invalid("is not a PostgreSQL URL", f"{_FORMS}, with %40 for an @ in the user or password")
        return f"postgresql://{rest}"
    if not separator or scheme.lower() != "sqlite":
        raise Invalid("is not an SQLite or PostgreSQL URL", _FORMS)
    if rest in ("", "/") or ":memory:" in rest or "mode=memory" in rest:
        raise Invalid("is in memory, where no other process can see it", "name a file: sqlite:///NAME.db")
    if not rest.startswith("/"):
        raise Invalid("has too few slashes", "write sqlite:///RELATIVE or sqlite:////ABSOLUTE")
    if "?" in (path := absolute(rest[1:])):
        raise Invalid("has a ? in its path", "name a file whose path has none, and give no options")
    return f"sqlite:///{path}"


def secret_ranges(line: str) -> Iterator[tuple[int, int]]:
    """Find the secrets in one line. This parses no YAML, since the file may not be valid."""
    login = line.rpartition("@")[0]
    if user := _USER.search(login) or (_ABOUT_DATABASE.search(line) and _MISTYPED_USER.search(login)):
        yield user.end(), len(login)
    elif rest := _WITHOUT_HOST.search(line):
        yield rest.span(1)
    if parameter := _PARAMETER.search(line):
        yield parameter.span(1)
    yield from (key.span(1) for key in _KEY.finditer(line))
