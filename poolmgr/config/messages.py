"""Works out where a domain keeps its durable messages, and makes the entry of the server that does it."""

import os

from poolmgr.config import environment
from poolmgr.config.databases import Unset, database_url
from poolmgr.config.environment import EnvLines
from poolmgr.config.host import Host
from poolmgr.config.queue_spaces import queue_spaces
from poolmgr.config.settings import MESSAGE_SERVER, MessageStore
from poolmgr.config.system_servers import system_entry
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Document
from ubb.servers import built_in_entries
from ubb.values import Invalid

_SQLITE = "sqlite:///"


def default_database(state_dir: str) -> str:
    return _SQLITE + os.path.join(state_dir, "messages.db")


def message_store(
    document: Document,
    state_dir: str,
    lines: EnvLines,
    host: Host,
    findings: Findings,
    *,
    check_host: bool,
    has_network: bool,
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
    if has_network and database.startswith(_SQLITE):
        message = "durable messages on several machines need PostgreSQL, so boot will refuse this file"
        findings.warning(span, message, 'write DATABASE "postgresql://..." in *RESOURCES', blocks_boot=True)
    if check_host and database.startswith(_SQLITE):
        path = database.removeprefix(_SQLITE)
        if written:
            host.creatable(path, span)
        if link := _release_link(host.appdir, path):
            message = f"durable messages would be kept in {path}, and be left behind when {link} is moved"
            findings.warning(span, message, "set STATEDIR or DATABASE to a place outside the releases")
    store = MessageStore(
        database, resources[kw.MAXMESSAGEBYTES], system_entry(MESSAGE_SERVER, 1, host.appdir, lines), spaces
    )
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
