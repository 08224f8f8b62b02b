"""The commands of Tuxedo's qmadmin that set-up scripts use. They change definitions, and never messages."""

import getopt
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from poolmgr.config.files import Unreadable
from poolmgr.config.queue_device import read_device, write_device
from poolmgr.config.settings import QueueDefinition, SpaceDefinition
from poolmgr.errors import Error
from poolmgr.wire import queues
from poolmgr.wire.codec import Malformed


class _Verb(NamedTuple):
    short: str
    options: str = ""  # in getopt's form; none has any effect
    questions: tuple[str, ...] = ()  # the arguments, each of which is asked for if the line lacks it


_SPACE_QUESTIONS = (
    *("Queue space name", "IPC key", "Size in pages", "Number of queues", "Number of transactions"),
    *("Number of processes", "Number of messages", "Error queue name", "Initialize extents"),
    "Blocking factor",
)
_QUEUE_QUESTIONS = (
    *("Queue name", "Queue order", "Out-of-order enqueuing", "Retries", "Retry delay in seconds"),
    *("High limit", "Low limit", "Capacity command"),
)
_VERBS = {
    "crdl": _Verb("crdl", "", ("Device", "Offset", "Size in pages")),
    "qspacecreate": _Verb("qspc", "A:n:f:c:C:H:O:Q:T:", _SPACE_QUESTIONS),
    "qspacedestroy": _Verb("qspds", "fy", ("Queue space name",)),
    "qspacelist": _Verb("qspl"),
    "qopen": _Verb("qo", "", ("Queue space name",)),
    "qclose": _Verb("qc"),
    "qcreate": _Verb("qcr", "d:n:m:e:", _QUEUE_QUESTIONS),
    "qdestroy": _Verb("qds", "pfy", ("Queue name",)),
    "ipcrm": _Verb("ipcrm", "fy"),
    "echo": _Verb("e"),
    "verbose": _Verb("v"),
    "paginate": _Verb("page"),
    "help": _Verb("h"),
    "quit": _Verb("q"),
}
_NAMES = {spelling: name for name, verb in _VERBS.items() for spelling in (name, verb.short)}
_ORDERS = {"priority", "time", "fifo"}


class QueueAdminSession:
    def __init__(self, device: str, ask: Callable[[str], str]) -> None:
        """`ask` shows a prompt, and returns the next line or raises EOFError."""
        self._device = device
        self._ask = ask
        self._open: str | None = None
        self.echoes = False

    def perform(self, line: str) -> Iterable[str]:
        """Run one command, and return the lines to print. `quit` raises EOFError."""
        if line.lstrip().startswith("#") or not (words := _split(line)):
            return ()
        if (name := _NAMES.get(words[0])) is None:
            raise Error(f"poolmgr does not support {words[0]!r}; `help` lists the commands")
        arguments = self._arguments(name, words[1:])
        try:
            return self._run(name, arguments)
        except Unreadable as error:
            raise Error(f"{self._device} {error.problem}; {error.fix}") from None
        except OSError as error:
            raise Error(f"cannot write {self._device}: {error.strerror}") from None
        except Malformed as error:
            raise Error(str(error)) from None

    def _arguments(self, name: str, words: list[str]) -> list[str]:
        verb = _VERBS[name]
        try:
            options, given = getopt.getopt(words, verb.options)
        except getopt.GetoptError as error:
            raise Error(f"{name}: {error.msg}") from None
        for question in verb.questions[len(given) :]:
            try:
                answer = self._ask(f"{question}: ").strip()
            except EOFError:
                raise Error(f"{name}: the input ended before this answer: {question}") from None
            given.append(answer.strip("\"'"))
        if name == "qcreate" and dict(options).get("-e", "none") != "none":
            raise Error("qcreate: poolmgr does not support messages that expire; leave out -e")
        return given

    def _run(self, name: str, words: list[str]) -> Iterable[str]:
        match name:
            case "crdl":
                write_device(self._device, read_device(self._device).values())
            case "qspacecreate":
                return self._create_space(words[0], error_queue=words[7])
            case "qspacedestroy":
                gone = self._space(words[0])
                write_device(self._device, [it for it in read_device(self._device).values() if it != gone])
            case "qspacelist":
                spaces = [self._space(words[0])] if words else read_device(self._device).values()
                return [line for space in spaces for line in _describe(space)]
            case "qopen":
                self._open = None
                self._open = self._space(words[0]).name
            case "qclose":
                self._open = None
            case "qcreate":
                return self._create_queue(_definition(words))
            case "qdestroy":
                self._destroy_queue(words[0])
            case "echo":
                self.echoes = words[0] == "on" if words else not self.echoes
            case "help":
                return [it if it == verb.short else f"{it} ({verb.short})" for it, verb in _VERBS.items()]
            case "quit":
                raise EOFError
        return ()

    def _create_space(self, name: str, error_queue: str) -> Iterable[str]:
        if queues.name(name, "a queue space") in read_device(self._device):
            raise Error(f"the queue space {name} exists already")
        self._save(SpaceDefinition(name, error_queue))
        return [f"created the queue space {name}"]

    def _create_queue(self, queue: QueueDefinition) -> Iterable[str]:
        space = self._space(self._open)
        if any(it.name == queue.name for it in space.queues):
            raise Error(f"the queue {queue.name} exists already")
        self._save(replace(space, queues=(*space.queues, queue)))
        return [f"created the queue {queue.name}"]

    def _destroy_queue(self, name: str) -> None:
        space = self._space(self._open)
        if all(it.name != name for it in space.queues):
            raise Error(f"{space.name} has no queue {name}")
        self._save(replace(space, queues=tuple(it for it in space.queues if it.name != name)))

    def _space(self, name: str | None) -> SpaceDefinition:
        if name is None:
            raise Error("no queue space is open; use qopen first")
        if (space := read_device(self._device).get(name)) is None:
            raise Error(f"there is no queue space {name}; create it with qspacecreate")
        return space

    def _save(self, space: SpaceDefinition) -> None:
        write_device(self._device, (read_device(self._device) | {space.name: space}).values())


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise Error(f"cannot read the line: {str(error).lower()}") from None


def _definition(words: list[str]) -> QueueDefinition:
    name, order, _, retries, delay, *_ = words
    criteria = (order or "fifo").split(",")
    if not _ORDERS.issuperset(criteria):
        raise Error(f"poolmgr does not support the order {order}; use fifo, priority or time")
    for what, value in (("retries", retries), ("retry delay", delay)):
        if value and not (value.isascii() and value.isdigit() and len(value) < 10):
            raise Error(f"the {what} must be a whole number of up to 9 digits, not {value!r}")
    by_priority = criteria[0] == "priority"
    return QueueDefinition(queues.name(name, "a queue"), by_priority, int(retries or 0), float(delay or 0))


def _describe(space: SpaceDefinition) -> Iterable[str]:
    yield f"{space.name}: error queue {space.error_queue or 'none'}"
    for it in space.queues:
        order = "priority" if it.by_priority else "fifo"
        yield f"  {it.name}: {order}, {it.retries} retries, {it.retry_delay:g} s apart"
