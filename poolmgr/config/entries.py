"""Turns the records of *SERVERS, *SERVICES and *ROUTING into settings."""

from collections import Counter

from poolmgr.config.environment import EnvLines, literal
from poolmgr.config.host import Host
from poolmgr.config.programs import Program
from poolmgr.config.settings import Criterion, Entry, Kind, ProcessSpec, Restart, ServiceSettings, WaterMarks
from ubb import keywords as kw
from ubb.document import Document, Record
from ubb.servers import NumberedEntry

_MAX_THREADS = 128


def entries(
    document: Document, machine: Record, servers: list[NumberedEntry], host: Host
) -> tuple[Entry, ...]:
    fixed = [("APPDIR", host.appdir)]
    fixed += [(k.name, machine[k]) for k in (kw.TUXDIR, kw.TUXCONFIG) if machine.get(k)]
    fixed += [(kw.ULOGPFX.name, host.path(machine[kw.ULOGPFX]))] if machine.get(kw.ULOGPFX) else []
    shared = tuple((name, literal(value)) for name, value in fixed)
    shared = host.envfile(machine, kw.MACHINE_ENVFILE, shared + host.variables(document.resources))
    of_group = {group.name: host.envfile(group, kw.GROUP_ENVFILE, shared) for group in document[kw.GROUPS]}
    return tuple(
        _entry(server, key, of_group.get(server.group, shared), host)
        for server, key in zip(servers, _keys(servers), strict=True)
    )


def service(record: Record) -> ServiceSettings:
    return ServiceSettings(
        name=record.name,
        group=record.get(kw.SERVICE_SRVGRP),
        load=record[kw.LOAD],
        priority=record[kw.PRIO],
        timeout=record[kw.SVCTIMEOUT] or None,
        blocktime=record.get(kw.SERVICE_BLOCKTIME) or None,
        retries=record[kw.RETRIES],
        routing=record.get(kw.SERVICE_ROUTING),
    )


def criterion(record: Record) -> Criterion:
    return Criterion(record.name, record.get(kw.FIELD) or "", tuple(map(tuple, record.get(kw.RANGES) or ())))


def ulog(machine: Record, host: Host) -> str | None:
    prefix = machine.get(kw.ULOGPFX) or (machine.get(kw.TUXDIR) and "ULOG")
    return host.path(prefix) if prefix else None


def _keys(servers: list[NumberedEntry]) -> list[str]:
    ranks: Counter[str] = Counter()
    keys = []
    for server in servers:
        # A queue's name may hold a colon, so its length is included to keep the keys distinct.
        queue = server.queue or ""
        stem = f"{server.group}:{len(queue)}:{queue}:{server.record.name}"
        srvid = server.record.get(kw.SRVID)
        ranks[stem] += srvid is None
        keys.append(f"{stem}:{srvid}" if srvid else f"{stem}:#{ranks[stem]}")
    return keys


def _entry(server: NumberedEntry, key: str, inherited: EnvLines, host: Host) -> Entry:
    record = server.record
    marks = None if server.is_command else record[kw.CLOPT].marks
    lines = host.envfile(record, kw.ENVFILE, inherited)
    return Entry(
        key=key,
        name=record.name,
        group=server.group,
        grpno=server.grpno,
        srvid=server.srvid,
        min=server.min,
        max=server.max,
        rqaddr=server.queue,
        sequence=record.get(kw.SEQUENCE),
        spawn=WaterMarks(**marks._asdict()) if marks else None,
        target_wait=None if server.is_command else record.get(kw.TARGETWAIT),
        max_queue=record[kw.MAXQUEUE],
        max_queue_bytes=record[kw.MAXQUEUEBYTES],
        restart=Restart(
            enabled=record[kw.RESTART],
            maxgen=record.get(kw.MAXGEN),
            grace=record[kw.GRACE],
            command=host.command(record, kw.RCMD, lines) if record.get(kw.RCMD) else (),
        ),
        recycle=record.get(kw.RECYCLE) or None,
        max_rss=record.get(kw.MAXRSS),
        start_wait=record[kw.STARTWAIT],
        stop_wait=record[kw.STOPWAIT],
        launch=_process_spec(server, lines, host),
    )


def _process_spec(server: NumberedEntry, lines: EnvLines, host: Host) -> ProcessSpec:
    record = server.record
    options = record[kw.CLOPT]
    if server.is_command:
        path, *words = host.command(record, kw.COMMAND, lines)
        args = (*words, *options.args)
        program, offers, offer_all = Program(Kind.COMMAND, path), [], False
    else:
        program, args = host.program(record), options.args
        offers = options.offers + [offer for file in options.offer_files for offer in host.offers(file)]
        offer_all = options.all_services or not (options.offers or options.offer_files)
    return ProcessSpec(
        kind=program.kind,
        program=program.program,
        args=args,
        appdir=host.appdir,
        directory=host.existing(record, kw.DIRECTORY, "folder"),
        environment=lines,
        offer_all=offer_all,
        offers=tuple(offers),
        stdout=host.creatable(options.stdout, record.at(kw.CLOPT)) if options.stdout else None,
        stderr=host.creatable(options.stderr, record.at(kw.CLOPT)) if options.stderr else None,
        nice=options.nice,
        preload=record[kw.PRELOAD] and program.kind not in (Kind.EXECUTABLE, Kind.COMMAND),
        user=host.user(record),
        stop_signal=record[kw.STOPSIGNAL],
        threads=max(1, min(record[kw.MAXDISPATCHTHREADS], _MAX_THREADS)),
        min_threads=min(record[kw.MINDISPATCHTHREADS], _MAX_THREADS),
        conversational=record[kw.CONV],
    )
