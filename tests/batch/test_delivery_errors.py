"""Which refusals of mail, webhooks and uploads are tried again, when, and whose certificates are trusted."""

import contextlib
import email.utils
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import support
from aiosmtpd.controller import Controller
from support.domains import wait_for
from support.ports import free_port

from poolmgr.batch.delivery import errors, notices
from poolmgr.batch.store import outbox


@pytest.fixture(scope="module")
def new_database():
    return lambda: "sqlite:///batch.db"


@contextlib.contextmanager
def answering(status, headers=(), certificate=None):
    """The port of a web server that gives this answer to every POST."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(status)
            for name in headers:
                self.send_header(name, headers[name])
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def first_attempt(store):
    """The state of the only errand after its first attempt, the seconds until its next, and its message."""

    def tried():
        with store.database.reading() as transaction:
            return outbox.where(transaction, outbox.c.message.is_not(None))

    with store.distributing():
        (errand,) = wait_for(tried)
    return errand.state, errand.due - errand.created, errand.message


def notify(store, user, mail=""):
    store.define(f"{mail}\nusers: {{sam: {{{user}}}}}\nagents: {{A: {{}}}}")
    store.say("notice", "test", "sam")
    return first_attempt(store)


def post(store, node):
    store.define(
        f"report_nodes: {{N: {{host: 127.0.0.1, {node}}}}}\nprocesses: {{P: {{}}}}\n"
        "agents: {A: {distribution: {node: N, interval: 1m}}}",
        "A",
    )
    (run := store.launch("P")).folder.joinpath("r").write_text("a report")
    store.finish(run)
    return first_attempt(store)


def mail(store, command, reply):
    async def refuse(*_):
        return reply

    port = free_port()
    server = Controller(type("Handler", (), {f"handle_{command}": refuse})(), "127.0.0.1", port)
    server.start()
    try:
        settings = f"mail: {{host: 127.0.0.1, port: {port}, tls: off, from: batch@example.com}}"
        return notify(store, "email: sam@example.com", settings)
    finally:
        server.stop()


@pytest.mark.parametrize("command", ["MAIL", "RCPT", "DATA"])
@pytest.mark.parametrize(("reply", "state"), [("550 no such user", "failed"), ("451 try later", "waiting")])
def test_mail_is_given_up_at_a_5xx(store, command, reply, state):
    found, _, message = mail(store, command, reply)
    assert found == state and reply[4:] in message


@pytest.mark.parametrize(("patience", "state"), [(3600, "waiting"), (0, "failed")])
def test_a_refused_login_leaves_a_while_to_correct_it(store, monkeypatch, patience, state):
    monkeypatch.setattr(notices, "_SETTINGS_GRACE", patience)
    assert mail(store, "MAIL", "530 log in first")[0] == state


@pytest.mark.parametrize(
    ("status", "state"),
    [(it, "failed") for it in (301, 400, 403, 404, 410, 501)] + [(it, "waiting") for it in (408, 429, 502)],
)
@pytest.mark.parametrize("kind", ["webhook", "upload"])
def test_a_permanent_http_status_is_not_tried_again(store, kind, status, state):
    with answering(status) as port:
        webhook = f"webhook: 'http://127.0.0.1:{port}/'"
        found, _, message = notify(store, webhook) if kind == "webhook" else post(store, f"port: {port}")
    assert found == state and str(status) in message


@pytest.mark.parametrize("form", ["seconds", "date"])
@pytest.mark.parametrize("kind", ["webhook", "upload"])
def test_retry_after_puts_off_the_next_attempt(store, kind, form):
    header = "7200" if form == "seconds" else email.utils.formatdate(time.time() + 7200, usegmt=True)
    with answering(429 if form == "seconds" else 503, {"Retry-After": header}) as port:
        webhook = f"webhook: 'http://127.0.0.1:{port}/'"
        state, pause, _ = notify(store, webhook) if kind == "webhook" else post(store, f"port: {port}")
    assert state == "waiting" and pause == pytest.approx(7200, abs=60)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("Thu, 01 Jan 1970 00:02:00 GMT", 60),
        ("Thursday, 01-Jan-70 00:02:00 GMT", 60),
        ("Thu Jan  1 00:02:00 1970", 60),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("9" * 400, 86400),
        *[(malformed, 0) for malformed in ("", "-5", "nan", "soon", "Thu, 99 Jan 1970 00:02:00 GMT")],
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_forms_of_retry_after(header, seconds):
    assert errors.retry_after(header, now=60) == seconds


def test_an_ftp_server_that_lacks_the_folder_is_not_tried_again(store, site, monkeypatch):
    monkeypatch.setenv("NODE_PASSWORD", "open-sesame")
    server = site.python("-P", Path(support.__file__).with_name("ftpd.py"), site.folder, port := free_port())
    assert server.stdout.readline()
    login = "user: batch, password: {env: NODE_PASSWORD}"
    state, _, message = post(store, f"protocol: ftp, port: {port}, path: absent, {login}")
    server.terminate()
    server.communicate()
    assert state == "failed" and "550" in message


@pytest.mark.parametrize("source", ["ca_file", "variable", "system", "certifi", "nowhere"])
@pytest.mark.parametrize("kind", ["webhook", "upload"])
def test_whose_certificates_are_trusted(store, pki, monkeypatch, kind, source):
    if source == "variable":
        monkeypatch.setenv("SSL_CERT_FILE", pki[0])
    elif source == "system":
        monkeypatch.setattr(errors, "_SYSTEM_BUNDLES", ["/absent", pki[0]])
    elif source == "certifi":
        monkeypatch.setattr(errors.certifi, "where", lambda: pki[0])
    own = f"ca_file: {pki[0]}" * (source == "ca_file")
    with answering(418, certificate=pki[1]) as port:
        if kind == "webhook":
            *_, message = notify(store, f"webhook: 'https://127.0.0.1:{port}/', {own}")
        else:
            *_, message = post(store, f"protocol: https, port: {port}, {own}")
    assert ("CERTIFICATE_VERIFY_FAILED" if source == "nowhere" else "answered 418") in message
