"""Parses and runs the commands of one tmadmin session."""

import getopt
import shlex
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from poolmgr.client import admin
from poolmgr.compat.tmadmin import tables
from poolmgr.errors import Error
from poolmgr.runtime.directory import RuntimeDir
from ubb.diagnostics import brief, suggest

Options = dict[str, str]


class Verb(NamedTuple):
    short: str
    letters: str  # the options that take a value
    usage: str
    changes: bool = False  # so the command is refused in read-only mode


_WHERE = "[-q queue] [-g group] [-i srvid]"
VERBS = {
    "printserver": Verb("psr", "mgiq", f"[-m machine] {_WHERE}"),
    "printservice": Verb("psc", "mgiqsa", f"[-m machine] {_WHERE} [-s service]"),
    "printqueue": Verb("pq", "", "[queue]"),
    "printclient": Verb("pclt", "muc", "[-m machine] [-u user] [-c client]"),
    "bbstats": Verb("bbs", "", ""),
    "bbparms": Verb("bbp", "", ""),
    "boot": Verb("b", "", "[the options of tmboot]", True),
    "shutdown": Verb("stop", "", "[the options of tmshutdown]", True),
    "suspend": Verb("susp", "qgis", f"{_WHERE} [-s service]", True),
    "resume": Verb("res", "qgis", f"{_WHERE} [-s service]", True),
    "advertise": Verb("adv", "qgi", f"{_WHERE} service[:function]", True),
    "unadvertise": Verb("unadv", "qgi", f"{_WHERE} service", True),
    "changeload": Verb("chl", "mqgis", f"{_WHERE} -s service load", True),
    "changepriority": Verb("chp", "mqgis", f"{_WHERE} -s service priority", True),
    "default": Verb("d", "mgiqsuc", "[-m, -g, -i, -q, -s, -u or -c with a value, or with * for none]"),
    "verbose": Verb("v", "", "[on | off]"),
    "echo": Verb("e", "", "[on | off]"),
    "paginate": Verb("page", "", "[on | off], which has no effect"),
    "help": Verb("h", "", "[command]"),
    "quit": Verb("q", "", ""),
}
_SERVER_FILTERS = {"g": "group", "i": "srvid", "q": "queue"}
_FULL_NAMES = {verb.short: name for name, verb in VERBS.items()}


class AdminSession:
    """A session, with its defaults and switches. `operate` runs tmboot or tmshutdown with arguments."""

    def __init__(
        self, find: Callable[[], RuntimeDir], operate: Callable[[str, list[str]], None], *, read_only: bool
    ) -> None:
        self._find, self._operate, self._read_only = find, operate, read_only
        self._defaults: Options = {}
        self.switches = {"verbose": False, "echo": False}

    def perform(self, line: str) -> Iterable[str]:
        """Run one command line, and return the lines to print. `quit` raises EOFError."""
        try:
            word, *words = shlex.split(line, comments=True) or [""]
        except ValueError:
            raise Error("a quote is not closed") from None
        if not word:
            return []
        name = _full_name(word)
        verb = VERBS[name]
        if verb.changes and self._read_only:
            raise Error(f"{name} is not allowed in read-only mode")
        if name in ("boot", "shutdown"):
            self._operate(f"tm{name}", words)
            return []
        try:
            pairs, rest = getopt.gnu_getopt(words, "".join(f"{letter}:" for letter in verb.letters))
            given = {key[1]: value for key, value in pairs}
            if name != "default":
                merged = (self._defaults | given).items()
                given = {key: value for key, value in merged if key in verb.letters and value != "*"}
            if not given.get("i", "0").replace("*", "0").isdecimal():
                raise getopt.GetoptError("an id is a number")
            return list(self._run(name, given, rest))
        except getopt.GetoptError as error:
            raise Error(f"{brief(error.msg)}; write {name} {verb.usage}") from None

    def _run(self, name: str, options: Options, rest: list[str]) -> Iterable[str]:
        match name, rest:
            case "quit", []:
                raise EOFError
            case "help", [] | [_]:
                names = map(_full_name, rest or VERBS)
                return (f"{verb} ({VERBS[verb].short}) {VERBS[verb].usage}".rstrip() for verb in names)
            case "verbose" | "echo", [] | ["on" | "off"]:
                on = self.switches[name] = rest == ["on"] if rest else not self.switches[name]
                return [f"{name.capitalize()} now {'on' if on else 'off'}."]
            case "paginate", [] | ["on" | "off"]:
                return []
            case "default", []:
                merged = (self._defaults | options).items()
                self._defaults = {key: value for key, value in merged if value != "*"}
                shown = "" if options else VERBS[name].letters
                return [f"-{key} {self._defaults.get(key, '(not set)')}" for key in shown]
            case "suspend" | "resume", [] if options:
                done = name.rstrip("e") + "ed"
                return self._override(options, options.get("s"), {"suspended": name == "suspend"}, done)
            case "advertise", [offer] if options:
                service, _, routine = offer.partition(":")
                return self._override(options, service, {"routine": routine or service}, "advertised")
            case "unadvertise", [service] if options:
                return self._override(options, service, {"withdrawn": True}, "unadvertised")
            case "changeload" | "changepriority", [number] if "s" in options and number.isdecimal():
                change = {name.removeprefix("change"): int(number)}
                return self._override(options, options["s"], change, "changed")
            case "printqueue", [queue]:
                return self._print(name, options | {"q": queue})
            case _, [] if name.startswith(("print", "bb")):
                return self._print(name, options)
        raise getopt.GetoptError("an argument is missing, or there is one too many")

    def _override(
        self, options: Options, service: str | None, change: dict[str, Any], done: str
    ) -> list[str]:
        srvid = int(options["i"]) if "i" in options else None
        part = {"name": options.get("q"), "group": options.get("g"), "srvid": srvid}
        found = admin.request(self._find(), "amend", part=part, service=service, change=change)
        return [f"Service {name} {done} on queue {queue}." for queue, name in found]

    def _print(self, name: str, options: Options) -> Iterable[str]:
        board = admin.request(self._find(), "board")
        if options.get("m", "all") not in ("all", tables.machine(board)):
            raise Error(f"there is no machine {brief(options['m'])}; the only one is {tables.machine(board)}")
        if name.startswith("bb"):
            return tables.statistics(board) if name == "bbstats" else tables.parameters(board)
        wanted = {key: options[letter] for letter, key in _SERVER_FILTERS.items() if letter in options}
        chosen = [row for row in board["servers"] if all(str(row[key]) == wanted[key] for key in wanted)]
        if wanted and not chosen and not any(queue["name"] == options.get("q") for queue in board["queues"]):
            filters = ", ".join(f"the {key} {brief(value)}" for key, value in wanted.items())
            raise Error(f"no running server has {filters}")
        table, rows = {
            "printserver": (tables.SERVERS, tables.servers(board, chosen, with_supervisor=not wanted)),
            "printservice": (tables.SERVICES, tables.services(board, chosen, options.get("s"))),
            "printqueue": (tables.QUEUES, tables.queues(board, options.get("q"))),
            "printclient": (tables.CLIENTS, tables.clients(board, options.get("u"), options.get("c"))),
        }[name]
        return table.lines(rows, verbose=self.switches["verbose"])


def _full_name(word: str) -> str:
    name = _FULL_NAMES.get(word, word)
    if name not in VERBS:
        hint = suggest(word, [*VERBS, *_FULL_NAMES], "`help` lists them")
        raise Error(f"poolmgr has no command {brief(word)}; {hint}")
    return name
