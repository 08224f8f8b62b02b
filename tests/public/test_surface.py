"""Checks the public surface against `surface.txt`, in which a released line is never changed or removed."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import click
import msgpack
import pytest
import zmq
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import poolmgr
import poolmgr.atmi
import poolmgr.batch
import poolmgr.testing
from poolmgr.cli.main import main
from poolmgr.console.metrics import exposition
from ubb.keywords import SECTIONS

RECORD = Path(__file__).with_name("surface.txt").read_text().splitlines()
MADE_BY_USERS = ("Client", "AsyncClient", "Forward", "ServiceFailure", "Scheduler", "Domain")


def parameters(name, function):
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            where = index if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
            yield f"{name}({parameter.name}) {where}" + " optional" * (
                parameter.default is not parameter.empty
            )


def members(name, value):
    yield f"{name} = {value}" if isinstance(value, int | str) else name
    if inspect.isfunction(value) or name.endswith(MADE_BY_USERS):
        yield from parameters(name, value)
    if inspect.isclass(value):
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")
        for base in value.__mro__:
            for key, member in vars(base).items() if base.__module__.startswith("poolmgr") else ():
                if not key.startswith("_") and not inspect.isclass(member):
                    yield from members(f"{name}.{key}", member)


def commands(words="poolmgr", command=main):
    yield words, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(f"{words} {name}", command.get_command(None, name))


def fields(name, value):
    if isinstance(value, list):
        for item in value:
            yield from fields(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", item)


def assert_recorded(kind, lines):
    found = {f"{kind} {line}" for line in lines}
    recorded = {line for line in RECORD if line.startswith(f"{kind} ")}
    assert not recorded - found, "users depend on these:\n" + "\n".join(sorted(recorded - found))
    assert not found - recorded, "add these, if they are meant to be public:\n" + "\n".join(
        sorted(found - recorded)
    )


def test_python():
    modules = (poolmgr, poolmgr.atmi, poolmgr.batch, poolmgr.testing)
    named = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__
    ]
    named.append(("poolmgr.current_request()", inspect.signature(poolmgr.current_request).return_annotation))
    assert_recorded("python", [line for name, value in named for line in members(name, value)])


def test_commands():
    found = []
    for words, command in commands():
        options = [param for param in command.params if isinstance(param, click.Option)]
        arguments = [param for param in command.params if isinstance(param, click.Argument)]
        found += [
            f"{words} <{index}>" + " optional" * (not param.required) for index, param in enumerate(arguments)
        ]
        found += [
            words,
            *(f"{words} {flag}" for param in options for flag in param.opts + param.secondary_opts),
        ]
    assert_recorded("command", found)


def test_keywords():
    assert_recorded(
        "keyword", [f"*{name} {key}" for name, section in SECTIONS.items() for key in section.keywords]
    )


@pytest.fixture(scope="module")
def domain(shared):
    shared.boot('lab RQADDR=Q MAX=2 CLOPT="-A -p 1,1:1,1"\nidle COMMAND="sleep 600"')
    return shared


def test_json(domain):
    found = []
    for words in (
        "check app.ubb",
        "status",
        "why",
        "reload",
        "keygen key",
        "bench ECHO --rate 50 --duration 0.2",
    ):
        found += fields(words.split()[0], json.loads(domain.run(*words.split(), "--json").stdout))
    found += fields("logs", domain.events("ready"))
    assert_recorded("json", found)


def test_batch_json(site):
    site.run("init", "--batch")
    with (site.folder / "batch.yaml").open("a") as file:
        file.write("recurrences: {NIGHTLY: {process: EDIT, calendar: {at: 02:30}}}\n")
    found = []
    for words in (
        "check batch.yaml",
        "job submit EXPORT",
        "job list",
        "job show 1",
        "agent list",
        "recurrence list",
    ):
        found += fields(words.replace(" ", "-"), json.loads(site.run(*words.split(), "--json").stdout))
    assert_recorded("batch", found)


def test_metrics(domain):
    families = text_string_to_metric_families(exposition(domain.status()).decode())
    assert_recorded(
        "metric",
        [f"{sample.name} {sorted(sample.labels)}" for family in families for sample in family.samples],
    )


def test_the_wire(domain):
    """The requests are literal bytes, so that a change to the encoder cannot hide a protocol change."""
    requests = {
        "call": [b"\x83\xa1v\x01\xa2id\x07\xa7service\xa4ECHO", b"\xa2hi"],
        "inline": [b"\x83\xa1v\x01\xa7service\xa4ECHO\xa4data\xc4\x03\xa2hi"],
        "send": [b"\x83\xa1v\x01\xa2op\xa4send\xa7service\xa4ECHO", b"\xc0"],
        "unknown": [b"\x82\xa1v\x01\xa7service\xa1X", b"\xc0"],
    }
    found = []
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(domain.home.address)
        for name, frames in requests.items():
            socket.send_multipart(frames)
            header, *payload = socket.recv_multipart()
            found.append(f"{name} payload {payload}")
            for key, value in msgpack.unpackb(header).items():
                found.append(
                    f"{name} {key} {type(value).__name__ if key in ('wait', 'time', 'message') else value}"
                )
    assert_recorded("wire", found)


def test_every_command_has_an_example():
    assert [
        words for words, command in commands() if "poolmgr " not in command.help.partition("Example")[2]
    ] == []


def test_help_lists_every_command_whole_and_in_a_group():
    text = CliRunner().invoke(main, ["--help"], terminal_width=100).output
    assert re.findall(r"^  ([a-z]+)  +[A-Z].*[^.]\.$", text, re.MULTILINE) == main.list_commands(None)
    assert "\nWatch a domain:\n  status " in text and "Commands:" not in text


def test_completion(domain):
    def complete(line):
        asked = {"_POOLMGR_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return domain.run(env=domain.env | asked).stdout.split()

    assert complete("poolmgr sta") == ["plain,status"]
    assert complete("poolmgr call ECH") == ["plain,ECHO"]
    assert complete("poolmgr restart -c app.ubb i") == ["plain,idle"]
    assert complete("poolmgr why -c none.ubb Q") == []
    assert complete("poolmgr status -c ap") == ["file,ap"]


def test_status_imports_little(domain):
    traced = domain.python("-X", "importtime", "-m", "poolmgr", "status").communicate()[1]
    modules = {line.rpartition("|")[2].strip() for line in traced.splitlines()}
    assert "poolmgr.client.admin" in modules
    heavy = {
        "poolmgr.batch",
        "poolmgr.console",
        "poolmgr.loadtest",
        "flask",
        "matplotlib",
        "rich",
        "sqlalchemy",
        "zmq",
    }
    assert not modules & heavy
