"""Makes the entry of a system server, which no file lists."""

import signal

from poolmgr.config.environment import EnvLines
from poolmgr.config.settings import Entry, Kind, ProcessSpec, Restart
from ubb import keywords as kw


def system_entry(name: str, srvid: int, appdir: str, lines: EnvLines, args: tuple[str, ...] = ()) -> Entry:
    """`name` is also the package whose module `server` it runs."""
    launch = ProcessSpec(
        kind=Kind.SYSTEM,
        program=f"{name}.server",
        args=args,
        appdir=appdir,
        directory="/",
        environment=lines,
        offer_all=True,
        offers=(),
        stdout=None,
        stderr=None,
        nice=0,
        preload=False,
        user=None,
        stop_signal=signal.SIGTERM,
    )
    return Entry(
        key=name,
        name=name,
        group="(system)",
        grpno=0,
        srvid=srvid,
        min=1,
        max=1,
        rqaddr=name,
        sequence=0,  # It boots first and stops last, so that every other server can use it.
        spawn=None,
        target_wait=None,
        max_queue=kw.MAXQUEUE.default_value,
        max_queue_bytes=kw.MAXQUEUEBYTES.default_value,
        restart=Restart(enabled=True, maxgen=None, grace=0, command=()),
        recycle=None,
        max_rss=None,
        start_wait=kw.STARTWAIT.default_value,
        stop_wait=kw.STOPWAIT.default_value,
        launch=launch,
    )
