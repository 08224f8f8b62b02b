"""Notices, to a real mail server and a real webhook."""

import contextlib
import email.policy
import json
import platform
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from support.batch_domain import BatchDomain
from support.batch_store import GONE, elsewhere
from support.domains import kill, wait_for
from support.ports import free_port

from poolmgr.batch import Status
from poolmgr.batch.rules.agents import DesiredState
from poolmgr.batch.store import outbox as errands

pytestmark = pytest.mark.filterwarnings("ignore:.*(login_data|AUTH while not requiring)")

PEOPLE = """
users:
  sam: {email: sam@example.com}
  twin: {email: SAM@example.com}
  kim: {email: kim@example.com}
roles: {ops: [twin, kim]}
"""
WORK = """
processes:
  XRFWIN: {run: "sample_processes:quick", retries: 1}
  LOUD: {run: "sample_processes:quick", notify: [{user: sam, on: [success, error]}, {user: kim, on: warning}]}
jobs:
  J: {items: XRFWIN}
agents:
  A: &agent
    cpu_threshold: 80
    notify: [{role: ops, on: "error, started, down, suspended"}, {user: sam, on: down, disabled: yes}]
  B: *agent
"""


class Mailbox:
    def __init__(self, pki, tls="starttls"):
        self.messages, self._port, self._tls = [], free_port(), tls
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._context.load_cert_chain(pki[1])
        self.settings = (
            f"mail: {{host: 127.0.0.1, port: {self._port}, tls: {tls}, ca_file: {pki[0]},\n"
            "  user: batch, password: {env: MAIL_PASSWORD}, from: batch@example.com}"
        )

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @contextlib.contextmanager
    def open(self):
        def check(server, session, envelope, mechanism, given):
            return AuthResult(
                success=(given.login, given.password) == (b"batch", b"open-sesame"), handled=False
            )

        starttls = {"tls_context": self._context, "require_starttls": True}
        security = (
            starttls if self._tls == "starttls" else {"ssl_context": self._context, "auth_require_tls": False}
        )
        controller = Controller(
            self, "127.0.0.1", self._port, authenticator=check, auth_required=True, **security
        )
        controller.start()
        try:
            yield
        finally:
            controller.stop()

    def read(self, count):
        wait_for(lambda: len(self.messages) >= count)
        return sorted((message["To"].lower(), message["Subject"]) for message in self.messages)


@pytest.fixture
def mailbox(pki, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", "open-sesame")
    return Mailbox(pki)


@pytest.fixture
def batch(store, mailbox):
    store.define(mailbox.settings + PEOPLE + WORK, "A")
    store.cycle()
    assert posted(store) == [("started", "A", ["ops"])]
    return store


def posted(store):
    """What has gone into the outbox since the last look."""
    with store.database.locked_transaction() as transaction:
        found = [it.body for it in errands.where(transaction)]
        errands.remove(transaction)
    return [
        (it["facts"]["event"], it["facts"].get("name", it["facts"]["agent"]), it["users"] + it["roles"])
        for it in found
    ]


def outbox(store):
    with store.database.reading() as transaction:
        return errands.where(transaction)


def test_a_server_tells_of_errors_after_the_last_retry_and_of_nothing_better(batch):
    batch.scheduler.submit("J")
    batch.end(*batch.started(), Status.ERROR)
    assert posted(batch) == []
    batch.end(*batch.started(), Status.ERROR)
    assert posted(batch) == [("error", "XRFWIN", ["ops"]), ("error", "J", ["ops"])]
    for status in (Status.SUCCESS, Status.SUCCESS_WITH_WARNING):
        batch.finish(batch.launch("XRFWIN"), status)
    assert posted(batch) == []


def test_a_process_tells_of_its_own_endings(batch):
    for status in (Status.SUCCESS, Status.SUCCESS_WITH_WARNING):
        batch.finish(batch.launch("LOUD"), status)
    batch.scheduler.submit("LOUD")
    batch.cycle(worker=GONE)
    batch.cycle()
    assert posted(batch) == [
        ("success", "LOUD", ["sam"]),
        ("warning", "LOUD", ["kim"]),
        ("error", "LOUD", ["sam", "ops"]),
    ]


def test_a_suspension_and_a_stop_are_each_told_once(batch):
    for order in (DesiredState.SUSPEND, DesiredState.RUN, DesiredState.STOP, DesiredState.RUN):
        batch.order("A", "set_desired_state", order)
        batch.cycle()
        batch.cycle()
    assert posted(batch) == [(event, "A", ["ops"]) for event in ("suspended", "down", "started")]


def test_a_peer_tells_once_of_an_agent_that_has_crashed(batch):
    batch.start("B", elsewhere("west"))
    for batch.ahead in range(0, 60, 5):
        batch.cycle()
    assert posted(batch) == [("started", "B", ["ops"]), ("down", "B", ["ops"])]


@pytest.mark.parametrize(
    ("limit", "notices"), [("", 2), ("overload_limit: 5m", 4), ("overload_limit: null", 64)]
)
def test_an_overload_is_told_at_once_and_then_by_its_limit(batch, limit, notices):
    batch.file.write_text(
        batch.file.read_text().replace("    cpu_threshold", f"    {limit}\n    cpu_threshold")
    )
    batch.reread()
    batch.use = 99, 0
    for batch.ahead in range(10, 970, 15):
        batch.started()
    assert posted(batch) == [("suspended", "A", ["ops"])] * notices


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_mail_goes_once_to_each_address_and_names_the_request(store, pki, monkeypatch, tls):
    monkeypatch.setenv("MAIL_PASSWORD", "open-sesame")
    mailbox = Mailbox(pki, tls)
    store.define(mailbox.settings + PEOPLE + WORK.replace("started, ", ""), "A")
    (run := store.launch("LOUD")).fail("é\r\nBcc: eve@example.com\r\n.\r\n")
    store.finish(run)
    with mailbox.open(), store.distributing():
        wait_for(lambda: [it.state for it in outbox(store)] == ["done"] * 2)
    assert [it["state"] for it in store.say("notice", "list", "--json")] == ["sent"] * 2
    subject = f"LOUD ({run.instance}) ended as Not Successful"
    assert mailbox.read(2) == [("kim@example.com", subject), ("sam@example.com", subject)]
    assert all("Bcc" not in it and "é" in it.get_content() for it in mailbox.messages)


@pytest.mark.parametrize(
    ("fault", "cause"), [("down", "refused"), ("password", "535"), ("stranger", "CERTIFICATE_VERIFY")]
)
def test_a_notice_waits_out_a_fault_and_says_what_it_is(batch, mailbox, monkeypatch, fault, cause):
    good = batch.file.read_text()
    batch.say("notice", "test", "kim")
    monkeypatch.setenv("MAIL_PASSWORD", "wrong-sesame" if fault == "password" else "open-sesame")
    batch.file.write_text(good.replace("ca_file", "description") if fault == "stranger" else good)
    with contextlib.nullcontext() if fault == "down" else mailbox.open(), batch.distributing():
        wait_for(lambda: outbox(batch)[0].message)
    assert cause in batch.say("notice", "list")
    assert "sesame" not in batch.say("notice", "list") and not mailbox.messages
    batch.file.write_text(good)
    monkeypatch.setenv("MAIL_PASSWORD", "open-sesame")
    with mailbox.open(), batch.distributing():
        assert mailbox.read(1) == [("kim@example.com", "This is a test of poolmgr's notices")]


def test_a_webhook_is_tried_again_under_the_same_id_and_its_address_is_never_shown(store, tmp_path, capsys):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response_only(503 if len(heard) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            (tmp_path / "hook").write_text(f"http://127.0.0.1:{server.server_port}/T0KEN\r\n")
            store.define(
                f"users: {{chat: {{webhook: {{file: {tmp_path}/hook}}}}}}\n"
                "processes: {P: {notify: {user: chat}}}",
                "A",
            )
            request = store.finish(store.launch("P"), Status.ERROR)
            with store.distributing():
                wait_for(lambda: outbox(store)[0].state == "done")
        finally:
            server.shutdown()
    assert heard[0] == heard[1] and heard[0][0] == "/T0KEN"
    assert {"event": "error", "instance": request.instance, "name": "P", "agent": "A"}.items() <= heard[0][
        1
    ].items()
    printed = capsys.readouterr().out
    assert "503" in printed and "T0KEN" not in printed + store.say("notice", "list")


def test_a_domain_tells_of_its_start_and_its_shutdown_through_a_crash_of_its_distributor(site, mailbox):
    site.env["MAIL_PASSWORD"] = "open-sesame"
    domain = BatchDomain(
        site, mailbox.settings + PEOPLE + WORK.replace("role: ops", "user: kim").replace("80", "100")
    )
    domain.boot(also=["distributor"])
    wait_for(lambda: "refused" in domain.say("notice", "list"))
    kill(*site.pids(name="poolmgr.batch.distributor"))
    with mailbox.open():
        mailbox.read(1)
        assert domain.run("LOUD").status == "Success"
        site.run("shutdown")
    assert [subject for _, subject in mailbox.read(3)] == [
        "The agent A has started",
        "The agent A is down",
        "LOUD (1) ended as Success",
    ]
    text = mailbox.messages[0].get_content()
    assert all(
        fact in text for fact in ("agent: A", f"host: {platform.node()}", f"database: {site.folder}/batch.db")
    )
    domain.scheduler.close()
