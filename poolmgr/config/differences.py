"""What differs between two versions of a domain's settings, in the file's own words.

The environment, arguments and commands may hold secrets, so their values are never shown.
"""

from collections.abc import Iterator, Mapping

from poolmgr.config.settings import Entry, ServiceSettings, Settings, WaterMarks
from ubb.durations import format_duration

_UNSHOWN = frozenset({"the environment", "the arguments", "RCMD", "-s", "*ROUTING"})


def differences(old: Settings, new: Settings) -> list[str]:
    changes = list(_compare("*RESOURCES", _resources(old), _resources(new)))
    before, after = ({entry.key: entry for entry in settings.entries} for settings in (old, new))
    for key, entry in (before | after).items():
        name = f"{entry.name} {entry.group}/{entry.srvid}"
        if key not in before or key not in after:
            queue = f", with RQADDR={entry.rqaddr}" if entry.rqaddr else ""
            changes.append(f"{name}: {'added' if key in after else 'removed'}{queue}")
        else:
            changes += _compare(name, _pool(before[key]), _pool(entry))
            changes += (
                f"{change} (new servers)" for change in _compare(name, _launch(before[key]), _launch(entry))
            )
    was, now = ({(s.name, s.group): s for s in settings.services} for settings in (old, new))
    for listed in was | now:
        terms = _service(was.get(listed, old.unlisted)), _service(now.get(listed, new.unlisted))
        changes += _compare(f"service {listed[0]}", *terms)
    changes += _compare("other services", _service(old.unlisted), _service(new.unlisted))
    return changes


def _compare(subject: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for key, value in new.items():
        if value != old[key]:
            change = "changed" if key in _UNSHOWN else f"{_shown(old[key])} -> {_shown(value)}"
            yield f"{subject}: {key} {change}"


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "Y" if value else "N"
    if isinstance(value, float):
        return format_duration(value, exact=True)
    if isinstance(value, WaterMarks):
        return f"{'L' * value.load}{value.low},{value.terminate:g}:{value.high},{value.create:g}"
    return "unset" if value in (None, "") else str(value)


def _resources(settings: Settings) -> dict[str, object]:
    return {
        "LISTEN": ", ".join(settings.listen),
        "CURVEKEY": settings.curve and settings.curve.key_file,
        "CURVECLIENTS": settings.curve and settings.curve.clients,
        "PERM": f"0{settings.perm:03o}",
        "GID": settings.gid,
        "LDBAL": settings.balance,
        "HIGHWATER": "REACH" if settings.reach else "EXCEED",
        "BLOCKTIME": settings.blocktime,
        "MAXSERVERS": settings.max_servers,
        "MAXREPLYBYTES": settings.max_reply_bytes,
        "MINFREEMEM": settings.min_free_memory,
        "LOGSIZE": settings.log_size,
        "ULOGPFX": settings.ulog,
        "*ROUTING": settings.criteria,
    }


def _pool(entry: Entry) -> dict[str, object]:
    return {
        "GRPNO": entry.grpno,
        "the first SRVID for new servers": entry.srvid,
        "MIN": entry.min,
        "MAX": entry.max,
        "SEQUENCE": entry.sequence,
        "-p": entry.spawn,
        "TARGETWAIT": entry.target_wait,
        "MAXQUEUE": entry.max_queue,
        "MAXQUEUEBYTES": entry.max_queue_bytes,
        "RESTART": entry.restart.enabled,
        "MAXGEN": entry.restart.maxgen,
        "GRACE": entry.restart.grace,
        "RCMD": entry.restart.command,
        "RECYCLE": entry.recycle,
        "MAXRSS": entry.max_rss,
        "STARTWAIT": entry.start_wait,
        "STOPWAIT": entry.stop_wait,
    }


def _launch(entry: Entry) -> dict[str, object]:
    launch = entry.launch
    return {
        "the program": f"{launch.program} ({launch.kind})",
        "the arguments": launch.args,
        "the environment": launch.environment,
        "APPDIR": launch.appdir,
        "DIRECTORY": launch.directory,
        "-A": launch.offer_all,
        "-s": launch.offers,
        "-o": launch.stdout,
        "-e": launch.stderr,
        "-n": launch.nice,
        "PRELOAD": launch.preload,
        "USER": launch.user,
        "STOPSIGNAL": launch.stop_signal,
        "MINDISPATCHTHREADS": launch.min_threads,
        "MAXDISPATCHTHREADS": launch.threads,
        "CONV": launch.conversational,
    }


def _service(service: ServiceSettings) -> dict[str, object]:
    return {
        "LOAD": service.load,
        "PRIO": service.priority,
        "SVCTIMEOUT": service.timeout,
        "BLOCKTIME": service.blocktime,
        "RETRIES": service.retries,
        "ROUTING": service.routing,
    }
