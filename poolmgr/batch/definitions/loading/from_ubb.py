"""Loads a .ubb file, and checks its batch servers and the batch files that they name."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from poolmgr.batch.definitions.loading import arguments
from poolmgr.config import load as ubb_file
from poolmgr.config.environment import expand
from poolmgr.config.files import note_read
from poolmgr.config.settings import NO_INPUTS, Entry, Inputs, ProcessSpec, Settings
from ubb import keywords as kw
from ubb.diagnostics import Diagnostic, Findings, brief, suggest
from ubb.document import Record

AGENT = "poolmgr.batch.agent"
RUNNER = "poolmgr.batch.runner"
DISTRIBUTOR = "poolmgr.batch.distributor"
DAEMON = "poolmgr.batch.daemon"
_ADD = 'add "{}" with the same -C and -S'


class _BatchServer(NamedTuple):
    entry: Entry
    record: Record
    file: str
    agent: str


def load(path: str, *, programs: bool = True, inputs: Inputs = NO_INPUTS) -> ubb_file.LoadResult:
    """Load a .ubb file. If `programs` is false, a batch file that is not on this host is skipped."""
    inspect = partial(_inspect, path, programs)
    return ubb_file.load(path, programs=programs, inputs=inputs, inspect=inspect)


def agents_of(settings: Settings) -> Iterator[tuple[str, str, ProcessSpec]]:
    """Yield the batch file, the name and the process settings of each agent."""
    for entry in settings.entries:
        if entry.launch.program == AGENT:
            yield *_arguments_of(entry.launch), entry.launch


def _arguments_of(spec: ProcessSpec) -> tuple[str, str]:
    return arguments.parse(spec.args, spec.directory, expand({}, spec.environment))


def _inspect(
    path: str, programs: bool, entries: list[tuple[Entry, Record]], is_replica: bool
) -> list[Diagnostic]:
    findings = Findings(path)
    servers = []
    for entry, record in entries:
        spec = entry.launch
        if spec.program not in (AGENT, RUNNER, DISTRIBUTOR, DAEMON):
            continue
        _check_keywords(record, findings)
        if record.sure(kw.CLOPT, kw.DIRECTORY):
            try:
                servers.append(_BatchServer(entry, record, *_arguments_of(spec)))
            except arguments.BadArguments as error:
                findings.error(record.at(kw.CLOPT), f"{entry.name}: {error.problem}", error.fix)
    _check_agents(servers, findings)
    for entry, record, _, name in servers if is_replica else ():
        if entry.launch.program == AGENT and name != expand({}, entry.launch.environment)["POOLMGR_MACHINE"]:
            message = f"every replica would have an agent {name}, but only one can hold that name"
            findings.warning(
                record.at(kw.CLOPT), message, "leave out -S, so that each has its machine's name"
            )
    in_files = _check_files(servers, findings, programs) if servers else []
    return [*findings.in_order(), *in_files]


def _check_keywords(record: Record, findings: Findings) -> None:
    if record.has(kw.PYTHON):
        message = "a batch server cannot have PYTHON: it needs all of poolmgr's dependencies"
        fix = 'write PYTHON="" here, and name that interpreter in the `command` of a process'
        findings.error(record.at(kw.PYTHON), message, fix)
    if record.has(kw.CONCURRENCY):
        message = "a batch server cannot have CONCURRENCY: it does one thing at a time"
        fix = 'write CONCURRENCY="" here; for more runs at once, raise the MAX of the runners'
        findings.error(record.at(kw.CONCURRENCY), message, fix)


def _check_agents(servers: list[_BatchServer], findings: Findings) -> None:
    by_agent = defaultdict(list)
    for server in servers:
        by_agent[os.path.realpath(server.file), server.agent].append(server)
    for (_, name), group in by_agent.items():
        for program, noun in ((AGENT, "agent"), (DAEMON, "the daemon of")):
            alike = [server for server in group if server.entry.launch.program == program]
            for entry, record, *_ in alike:
                if entry.max > 1:
                    message = f"{noun} {name} may have {entry.max} servers, but only one can hold its name"
                    findings.error(record.at(kw.MAX, kw.MIN), message, "set MIN=1 MAX=1; only runners scale")
                if record is not alike[0].record:
                    message = f"{noun} {name} already has an entry, on line {alike[0].record.span.line}"
                    findings.error(record.span, message, "remove one, or give it another name with -S")
        present = {server.entry.launch.program for server in group}
        if AGENT not in present and RUNNER in present:
            message = f"these runners get no work: no entry runs agent {name} with the same file"
            findings.warning(group[0].record.span, message, _ADD.format(AGENT))
        elif AGENT in present and RUNNER not in present:
            message = f"agent {name} can run nothing: it has no runners with the same file and name"
            findings.warning(group[0].record.span, message, _ADD.format(RUNNER))


def _check_files(servers: list[_BatchServer], findings: Findings, programs: bool) -> list[Diagnostic]:
    # Imported here, so that a domain without batch entries does not pay for pydantic and YAML.
    from poolmgr.batch.definitions.loading import load as batch_file

    loaded = {}
    for entry, record, file, name in servers:
        note_read(file)
        if not os.path.exists(file):
            if programs:
                message = f"the batch file {file} does not exist"
                findings.error(record.at(kw.CLOPT), message, "create it, or correct -C")
            continue
        # An ENVFILE may be what sets the variables in `database`.
        key = file, entry.launch.environment
        if key not in loaded:
            environ = expand(os.environ, entry.launch.environment)
            loaded[key] = batch_file.load(file, programs=programs, environ=environ)
        definitions, _ = loaded[key]
        if definitions and definitions.agents and name not in definitions.agents:
            fix = suggest(name, definitions.agents, f"its agents are {brief(', '.join(definitions.agents))}")
            findings.error(record.at(kw.CLOPT), f"{file} defines no agent {name}", fix)
        elif definitions and entry.launch.program == AGENT:
            agent = definitions.agent(name)
            group = {it.entry.launch.program for it in servers if (it.file, it.agent) == (file, name)}
            if (agent.distribution or definitions.address_book.users) and DISTRIBUTOR not in group:
                message = f"{name} will post no report and send no notice"
                findings.warning(record.span, message, _ADD.format(DISTRIBUTOR))
            if agent.daemon and DAEMON not in group:
                findings.warning(record.span, f"{name} will run no daemon program", _ADD.format(DAEMON))
    distinct = {found.render(): found for _, diagnostics in loaded.values() for found in diagnostics}
    return list(distinct.values())
