"""The values of a template's macros and flags. `--set` overrides the .cfg, built-ins and defaults."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ubb.cfg import CfgSetting, folded
from ubb.diagnostics import Findings, brief, suggest
from ubb.secrets import is_secret
from ubb.source import Span
from ubb.spelling import closest

DEFAULT_THRESHOLD = "1,600:1,1"

_THRESHOLD = "Domain Settings\\Spawn Threshold"
_LIKE_COMMENT = re.compile(r"\s[;#]")
_BUILT_IN_FLAGS = {"UNIX": True, "WINDOWS": False}
_ANSWERS = dict.fromkeys(("Y", "YES", "ON", "TRUE", "1"), True) | dict.fromkeys(
    ("N", "NO", "OFF", "FALSE", "0"), False
)


class MacroValue(NamedTuple):
    text: str
    definition: Span | None = None
    secret: bool = False
    one_word: bool = False  # a command line takes it as one word, even if it holds blanks


class NoCfg(NamedTuple):
    path: str  # where it was looked for


class Macros:
    """Looks up macros and flags. A macro with no value is reported, and expands to nothing."""

    def __init__(
        self,
        cfg: Mapping[str, CfgSetting] | NoCfg,
        built_in: Mapping[str, str],
        given: Mapping[str, str],
        findings: Findings,
    ) -> None:
        self._no_cfg = cfg if isinstance(cfg, NoCfg) else None
        self._cfg = {} if isinstance(cfg, NoCfg) else cfg
        self._built_in = built_in
        self._given = {folded(name): (name, text) for name, text in given.items()}
        self._findings = findings
        self._defaults: dict[str, bool | None] = dict(_BUILT_IN_FLAGS)
        self._flags: dict[str, bool] = {}
        self._used: dict[str, str] = {}
        self._reported_no_cfg = False

    def mark_used(self, name: str) -> None:
        """Note that the template uses this name, even if only in a block that is left out."""
        self._used[folded(name)] = name

    def check_given(self) -> None:
        for key, (name, _) in self._given.items():
            if key not in self._used:
                message = f"--set {brief(name)} has no effect: the template does not use that name"
                self._findings.warning(None, message, suggest(name, self._used.values(), "leave it out"))

    def define(self, name: str, default: bool | None) -> None:
        self._defaults[folded(name)] = default

    def is_variable(self, name: str) -> bool:
        return folded(name) in self._built_in

    def flag(self, name: str, use: Span) -> bool:
        if folded(name) not in self._flags:
            self._flags[folded(name)] = self._resolve_flag(name, use)
        return self._flags[folded(name)]

    def variable(self, name: str, use: Span) -> MacroValue:
        """Look up `{NAME}` or `<NAME>`."""
        if found := self._find(name):
            return found
        if self._no_cfg and folded(name) == "CFGFILE":
            return self._report_no_cfg(self._no_cfg, use)
        if self.is_variable(name):
            return MacroValue(self._built_in[folded(name)], one_word=True)
        fix = f"write its value here, or give it with --set {_set_argument(name)}"
        if meant := closest(name, self._built_in):
            fix += f"; or did you mean {{{meant}}}?"
        self._findings.error(use, f"the macro {brief(_text(use))} has no value", fix)
        return MacroValue("")

    def setting(self, name: str, use: Span) -> MacroValue:
        """Look up `{$Section\\Key}`."""
        section, _, key = name.partition("\\")
        if found := self._find(name):
            return found
        if not key:
            self._findings.error(use, f"{brief(_text(use))} names no key", "write {$Section\\Key}")
        elif folded(key) == "SPAWN SERVER":
            return self._spawn_server(section, use)
        elif self._no_cfg:
            self._report_no_cfg(self._no_cfg, use)
        else:
            fix = f"add it there, or give it with --set {_set_argument(name)}"
            if meant := closest(name, [setting.name for setting in self._cfg.values()]):
                fix += f"; or did you mean {meant}?"
            self._findings.error(use, f"the .cfg has no {brief(key)} in [{brief(section)}]", fix)
        return MacroValue("")

    def _find(self, name: str) -> MacroValue | None:
        self.mark_used(name)
        if given := self._given.get(folded(name)):
            text, definition = given[1], None
        elif setting := self._cfg.get(folded(name)):
            text, definition = setting.value, setting.span
            if _LIKE_COMMENT.search(text):
                message = f"what looks like a comment is part of the value of {brief(setting.name)}"
                self._findings.warning(definition, message, "if it is a comment, give it a line of its own")
            if earlier := setting.earlier:
                message = (
                    f"{brief(setting.name)} is set again, so its value on line {earlier.line} is ignored"
                )
                self._findings.warning(definition, message, "remove one of them")
        else:
            return None
        secret = is_secret(name.rpartition("\\")[2], text)
        return MacroValue(text, definition, secret, one_word=secret and is_secret(name, "any"))

    def _spawn_server(self, section: str, use: Span) -> MacroValue:
        fewest, most = (self._count(f"{section}\\{end} Instances", use) for end in ("Min", "Max"))
        threshold = self._find(_THRESHOLD) or MacroValue("")
        if most <= fewest:
            return MacroValue("")
        return threshold._replace(text=f"-p {threshold.text or DEFAULT_THRESHOLD}")

    def _count(self, name: str, use: Span) -> int:
        errors = self._findings.errors
        value = self.setting(name, use)
        if value.text.isdecimal() and len(value.text) < 10:
            return int(value.text)
        if self._findings.errors == errors and not self._reported_no_cfg:
            message = f"{brief(name)} is not a whole number, so Spawn Server cannot be derived"
            self._findings.error(value.definition or use, message, "write a number of servers, and no more")
        return 0

    def _report_no_cfg(self, no_cfg: NoCfg, use: Span) -> MacroValue:
        if not self._reported_no_cfg:
            message = f"{brief(_text(use))} needs the .cfg, and there is no {no_cfg.path}"
            self._findings.error(use, message, "put it there, or name it with --cfg")
        self._reported_no_cfg = True
        return MacroValue("")

    def _resolve_flag(self, name: str, use: Span) -> bool:
        key, fix = folded(name), f"give --set {name}=y or --set {name}=n"
        if key in self._given:
            answer = _ANSWERS.get(self._given[key][1].strip().upper())
            if answer is None:
                self._findings.error(use, f"{name} is a flag, and --set gives it neither y nor n", fix)
            return bool(answer)
        default = self._defaults.get(key)
        if default is None:
            self._findings.warning(
                use, f"the flag {name} has no default in *PS_DEFINES, and is taken as on", fix
            )
        return default is not False


def _text(span: Span) -> str:
    return span.source.shown[span.start : span.end]


def _set_argument(name: str) -> str:
    return f"{name}=VALUE" if name.isidentifier() else f"'{brief(name)}=VALUE'"
