"""Looks up the folders, files, programs, users and groups that a .ubb file names.

If `check_host` is false, nothing is looked up or reported, and each answer comes from the file alone.
"""

import contextlib
import grp
import os
import pwd
from functools import cached_property
from typing import Literal

from poolmgr.config import environment, interpreter, programs
from poolmgr.config.environment import EnvLines
from poolmgr.config.files import Unreadable, read_text
from poolmgr.config.programs import Program
from ubb import keywords as kw
from ubb.clopt import Word, parse_offers
from ubb.diagnostics import Findings, brief
from ubb.document import Record
from ubb.schema import Keyword
from ubb.source import Span
from ubb.spelling import closest
from ubb.values import Invalid, Number

_ACCOUNT_VARIABLES = ("HOME", "LOGNAME", "USER")  # set for an entry that has USER


def app_folders(path: str, appdir: str | None) -> list[str]:
    """Return the folders that APPDIR means in the file at `path`."""
    written = [folder for folder in (appdir or "").split(":") if folder] or ["."]
    return [os.path.abspath(os.path.join(os.path.dirname(path), folder)) for folder in written]


class Host:
    def __init__(
        self, path: str, machine: Record, names: list[str], findings: Findings, *, check_host: bool
    ) -> None:
        """`names` are those of all the entries, so that each PYTHON is run only once."""
        self._names = names
        self._findings = findings
        self._check_host = check_host
        self._folders = app_folders(path, machine.get(kw.APPDIR))
        self.appdir = self._folders[0]
        self._programs: dict[tuple[str, EnvLines, str | None], Program | None] = {}
        self._modules: dict[tuple[str, EnvLines], list[str] | None] = {}  # None for an unfit PYTHON
        self._envfiles: dict[str, EnvLines] = {}
        self._warned: set[tuple[str, str]] = set()  # pairs of an ENVFILE and an unset variable
        if check_host and not os.path.isdir(self.appdir):
            fix = "create it, or correct APPDIR; check --no-programs does not look for it"
            findings.error(machine.at(kw.APPDIR), f"APPDIR {self.appdir} is not a folder on this host", fix)
            self._check_host = False  # everything else would be missing for the same reason

    def path(self, written: str) -> str:
        return os.path.abspath(os.path.join(self.appdir, written))

    def existing(self, record: Record, keyword: Keyword[str], kind: Literal["file", "folder"]) -> str:
        """Return the keyword's path, and report it unless it names an existing file or folder."""
        path = self.path(record.get(keyword) or ".")
        if self._check_host and not (os.path.isfile if kind == "file" else os.path.isdir)(path):
            message = f"{keyword.name} {path} is not a {kind}"
            self._findings.error(record.at(keyword), message, "create it, or correct the path")
        return path

    def creatable(self, written: str, span: Span) -> str:
        """Return the path of a file or socket that the domain will create."""
        path = self.path(written)
        if self._check_host and os.path.isdir(path):
            self._findings.error(span, f"{path} is a folder", "name a file in it")
        elif self._check_host and not os.path.isdir(folder := os.path.dirname(path)):
            self._findings.warning(span, f"the folder {folder} does not exist", "create it before booting")
        return path

    def python(self, record: Record, lines: EnvLines) -> str | None:
        """Return the path of the entry's PYTHON, or None if it has none."""
        if (written := record.get(kw.PYTHON)) is None:
            return None
        path = self.path(written)
        if not self._check_host:
            return path
        search_path = environment.expand(os.environ, lines).get("PATH")
        if found := programs.find_executable(written, self._folders, search_path):
            return found
        problem, fix = "does not exist", "create the environment, or correct the path"
        if os.path.isdir(path):
            problem, fix = "is a folder", f'write PYTHON="{os.path.join(written, "bin/python")}"'
        elif os.path.exists(path):
            problem, fix = "is not executable", "name an interpreter, such as .venv/bin/python"
        elif os.path.islink(path):
            problem, fix = "is a link to an interpreter that has gone", "create the environment again"
        self._findings.error(record.at(kw.PYTHON), f"PYTHON {path} {problem}", fix)
        self._modules[path, lines] = None
        return path

    def program(self, record: Record, lines: EnvLines, python: str | None) -> Program:
        name = record.name
        if not self._check_host or (python and self._modules_of(python, lines, record) is None):
            return programs.assume(name, self.appdir)
        key = name, lines, python
        if key not in self._programs:
            self._programs[key] = programs.find(name, self._folders, lambda: self._is_module(*key))
        found = self._programs[key]
        if found is None and record.sure(kw.COMMAND, kw.PYTHON):
            places = f"no {brief(name)}.py in {self.appdir}, and no such module or executable"
            if name.endswith(".py"):
                places = f"it is not in {self.appdir}"
            elif python:
                places += f" for {python}"
            message = f"cannot find the program {brief(name)}: {places}"
            self._findings.error(record.span, message, self._fix_for_missing(name))
        return found or programs.assume(name, self.appdir)

    def command(
        self, record: Record, keyword: Keyword[tuple[str, ...]], lines: EnvLines, python: str | None
    ) -> tuple[str, ...]:
        """Return a command's words, with the path of its program first. `lines` and `python` may set PATH."""
        name, *args = record[keyword]
        found = None
        if self._check_host:
            search_path = interpreter.activated(python, environment.expand(os.environ, lines)).get("PATH")
            folders = [self.path(record.get(kw.DIRECTORY) or "."), *self._folders]
            found = programs.find_executable(name, folders, search_path)
            if found is None:
                message = f"cannot find {keyword.name}'s program {brief(name)} in {self.appdir} or on PATH"
                fix = "correct its name, or make it executable; no shell reads this line"
                self._findings.error(record.at(keyword), message, fix)
        return (found or self.path(name), *args)

    def envfile(self, record: Record, keyword: Keyword[str], earlier: EnvLines) -> EnvLines:
        """Return `earlier`, followed by the lines of the record's ENVFILE."""
        written = record.get(keyword)
        if written is None or not self._check_host:
            return earlier
        path = self.path(written)
        if path not in self._envfiles:
            self._envfiles[path] = self._read_envfile(path, record.at(keyword))
        known = [*os.environ, *(name for name, _ in earlier), *_ACCOUNT_VARIABLES * record.has(kw.USER)]
        for name in environment.unset(known, self._envfiles[path]):
            if (path, name) not in self._warned:
                self._warned.add((path, name))
                message = f"ENVFILE {path} uses ${{{brief(name)}}}, which is not set, and expands to nothing"
                fix = "set it on an earlier line or before `boot`; for a dollar sign, write \\$"
                self._findings.warning(record.at(keyword), message, fix)
        return earlier + self._envfiles[path]

    def variables(self, resources: Record) -> EnvLines:
        lines = resources.get(kw.ENVIRONMENT) or ()
        for token in resources.written[kw.ENVIRONMENT].tokens if lines else ():
            if (name := token.text.partition("=")[0]) in environment.RESERVED:
                message = f"{name} cannot be set with the environment, and is ignored"
                self._findings.warning(token.span, message, "set it in *MACHINES")
        return tuple(line for line in lines if line[0] not in environment.RESERVED)

    def offers(self, file: Word) -> list[tuple[str, str]]:
        """Return the services in the file of `-s @file`, which has one `-s` value on each line."""
        if not self._check_host:
            return []
        path = self.path(file.text)
        try:
            lines = [line.partition("#")[0].strip() for line in read_text(path).split("\n")]
            return [offer for line in lines if line for offer in parse_offers(line)]
        except (Unreadable, Invalid) as error:
            self._findings.error(file.span, f"the list of services {path} {error.problem}", error.fix)
            return []

    def user(self, record: Record) -> str | None:
        name = record.get(kw.USER)
        if name is None or not self._check_host:
            return name
        try:
            return (pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)).pw_name
        except (KeyError, ValueError, OverflowError):
            message = f"this host has no user {brief(name)}"
            self._findings.error(record.at(kw.USER), message, "create the account, or correct USER")
            return None

    def gid(self, resources: Record) -> int | None:
        name = resources.get(kw.GID)
        if name is None:
            return None
        with contextlib.suppress(Invalid):
            return Number(0, 2**32 - 2).parse(name)
        try:
            return grp.getgrnam(name).gr_gid if self._check_host else None
        except (KeyError, ValueError):
            message = f"this host has no Unix group {brief(name)}"
            self._findings.error(resources.at(kw.GID), message, "create the group, or write its number")
            return None

    def _read_envfile(self, path: str, span: Span) -> EnvLines:
        try:
            parsed = environment.parse(read_text(path))
        except Unreadable as error:
            self._findings.warning(span, f"ENVFILE {path} {error.problem}; it is ignored", error.fix)
            return ()
        if parsed.malformed:
            numbers = brief(", ".join(map(str, parsed.malformed)))
            message = f"ENVFILE {path} has lines that are not NAME=value, and are ignored: {numbers}"
            self._findings.warning(span, message, "write UTF-8, with no `export` and no blank before =")
        for name in parsed.reserved:
            self._findings.warning(span, f"ENVFILE {path} cannot set {name}", "set it in *MACHINES")
        return parsed.lines

    def _modules_of(self, python: str, lines: EnvLines, record: Record) -> list[str] | None:
        """Return the entries' names that an interpreter can import, or None if it cannot run a server."""
        if (python, lines) not in self._modules:
            try:
                found = interpreter.examine(
                    python, environment.expand(os.environ, lines), self.appdir, self._names
                )
            except interpreter.Unfit as error:
                self._findings.error(record.at(kw.PYTHON), f"PYTHON {python} {error.problem}", error.fix)
                found = None
            self._modules[python, lines] = found
        return self._modules[python, lines]

    def _is_module(self, name: str, lines: EnvLines, python: str | None) -> bool:
        if python:
            return name in (self._modules[python, lines] or ())
        folders = environment.expand(os.environ, lines).get("PYTHONPATH", "").split(os.pathsep)
        return programs.is_module(name, self.appdir, *filter(os.path.isabs, folders))

    def _fix_for_missing(self, name: str) -> str:
        if programs.has_module(self.path("src"), name.split(".")):
            return 'it is in src/, so write this in *RESOURCES: ENVIRONMENT "PYTHONPATH=${APPDIR}/src"'
        if os.path.isfile(self.path(name)):
            return f"make it executable: chmod +x {self.path(name)}"
        if meant := closest(name.removesuffix(".py"), self._stems):
            return f"did you mean {meant}{'.py' if name.endswith('.py') else ''}?"
        return "create it, or correct the entry's name or APPDIR"

    @cached_property
    def _stems(self) -> list[str]:
        try:
            return [name.removesuffix(".py") for name in os.listdir(self.appdir) if name.endswith(".py")]
        except OSError:
            return []
