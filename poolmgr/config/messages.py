"""Works out where a domain keeps its durable messages, and makes the entry of the server that does it."""

import os
import signal

from poolmgr.config import environment
from poolmgr.config.databases import Unset, database_url
from poolmgr.config.environment import EnvLines
from poolmgr.config.host import Host
from poolmgr.config.queue_spaces import queue_spaces
from poolmgr.config.settings import Entry, Kind, MessageStore, ProcessSpec, Restart
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Document
from ubb.servers import built_in_entries
from ubb.values import Invalid

SERVER_NAME = "poolmgr.messages"
_SQLITE = "sqlite:///"


def default_database(state_dir: str) -> str:
    return _SQLITE + os.path.join(state_dir, "messages.db")


def message_store(
    document: Document, state_dir: str, lines: EnvLines, host: Host, findings: Findings, *, check_host: bool
) -> MessageStore | None:
    """`lines` are the environment of every server."""
    resources, database = document.resources, default_database(state_dir)
    durable = [service for service in document[kw.SERVICES] if service[kw.DURABLE]]
    written = resources.get(kw.DATABASE)
    spaces = queue_spaces(document, host, findings, check_host=check_host)
    if not (durable or written or spaces):
        return None
    users = [*durable, *built_in_entries(document, "TMQUEUE")]
    span = resources.at(kw.DATABASE) if written else users[0].at(kw.DURABLE)
    try:
        if written:
            database = database_url(written.strip(), environment.expand(os.environ, lines), host.path)
    except Invalid as error:
        report = findings.warning if isinstance(error, Unset) and not check_host else findings.error
        report(span, f"DATABASE {error.problem}", error.fix)
        check_host = False
    if not database.startswith(_SQLITE) and not resources.get(kw.DOMAINID):
        message = (
            "without a DOMAINID, this domain shares its messages with any other whose file has the same name"
        )
        findings.warning(span, message, "write a DOMAINID in *RESOURCES")
    if check_host and database.startswith(_SQLITE):
        path = database.removeprefix(_SQLITE)
        if written:
            host.creatable(path, span)
        if link := _release_link(host.appdir, path):
            message = f"durable messages would be kept in {path}, and be left behind when {link} is moved"
            findings.warning(span, message, "set STATEDIR or DATABASE to a place outside the releases")
    store = MessageStore(database, resources[kw.MAXMESSAGEBYTES], _entry(host.appdir, lines), spaces)
    return store.at(database)


def _release_link(appdir: str, path: str) -> str | None:
    """Return the symbolic link that leads to the application, if the path really lies behind it too."""
    folder, real = appdir, os.path.realpath(path)
    while (parent := os.path.dirname(folder)) != folder:
        # A shell resolves the link when it changes into it, so look for one beside each folder too.
        for link in (
            folder,
            os.path.join(parent, "current"),
            os.path.join(os.path.dirname(parent), "current"),
        ):
            target = os.path.realpath(link)
            is_release = os.path.islink(link) and target == os.path.realpath(folder)
            if is_release and os.path.commonpath([target, real]) == target:
                return link
        folder = parent
    return None


def _entry(appdir: str, lines: EnvLines) -> Entry:
    launch = ProcessSpec(
        kind=Kind.SYSTEM,
        program=f"{SERVER_NAME}.server",
        args=(),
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
        key=SERVER_NAME,
        name=SERVER_NAME,
        group="(system)",
        grpno=0,
        srvid=1,
        min=1,
        max=1,
        rqaddr=SERVER_NAME,
        sequence=0,  # It boots first and stops last, so that every other server can send.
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
