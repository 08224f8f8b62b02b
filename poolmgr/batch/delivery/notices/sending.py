"""A notice becomes an errand for each address, so that each is tried again by itself."""

import contextlib
import email.utils
import smtplib
import time
import uuid
from email.message import EmailMessage

import httpx

from poolmgr.backoff import backoff
from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.definitions.model.delivery import User
from poolmgr.batch.delivery.dispatcher import DeliveryHandler
from poolmgr.batch.delivery.errors import DeliveryError, http_error, tls_context
from poolmgr.batch.delivery.notices import text
from poolmgr.batch.store import outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.errors import Error

EMAIL, WEBHOOK = "email", "webhook"

_LONGEST_PAUSE, _PATIENCE = 300.0, 3 * 86400.0
_SETTINGS_PATIENCE = 3600.0  # seconds in which to correct a login or an address before a notice is given up
_WEBHOOK_TIMEOUT = 30.0
_LOGIN_CODES = (530, 534, 535, 538)


def _expand(errand: OutboxMessage, definitions: Definitions, database: Database) -> None:
    book, body = definitions.address_book, errand.body
    names = [*body["users"], *(name for role in body["roles"] for name in book.roles.get(role, ()))]
    users = {name: book.users[name] for name in names if name in book.users}
    strangers = [*(name for name in names if name not in users), *set(body["roles"]) - book.roles.keys()]
    addresses: dict[tuple[str, object], str] = {
        (EMAIL, it.email and it.email.lower()): name for name, it in users.items()
    }
    addresses |= {(WEBHOOK, it.webhook): name for name, it in users.items()}
    addresses |= {(EMAIL, name): name for name in strangers}  # which fail, and say why
    facts = body["facts"] | {"time": to_datetime(errand.created).isoformat(timespec="seconds")}
    with database.locked_transaction() as transaction:
        if outbox.write(transaction, errand, OutboxState.DONE):
            outbox.remove(transaction, outbox.c.id == errand.id)
            for (kind, address), name in addresses.items():
                if address:
                    own = {"user": name, "facts": facts | {"id": uuid.uuid4().hex}}
                    outbox.add(transaction, kind, own, route=kind if kind == EMAIL else f"{kind} {name}")


def _mail(errand: OutboxMessage, definitions: Definitions, _: Database) -> str:
    mail, facts = definitions.address_book.mail, errand.body["facts"]
    if not (address := _user(errand, definitions).email):
        raise _wrong_settings(errand, f"the distributor's file has no `email` for {errand.body['user']}")
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = mail.sender, address, text.subject(facts)
    message["Date"] = email.utils.formatdate(errand.created)
    message["Message-ID"] = f"<{facts['id']}@{mail.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text.text(facts), cte="quoted-printable")
    port = mail.port or {"starttls": 587, "implicit": 465, "off": 25}[mail.tls]
    try:
        trust = tls_context(mail.ca_file) if mail.tls != "off" else None
        with contextlib.closing(
            smtplib.SMTP_SSL(mail.host, port, timeout=mail.timeout, context=trust)
            if mail.tls == "implicit"
            else smtplib.SMTP(mail.host, port, timeout=mail.timeout)
        ) as server:
            if mail.tls == "starttls":
                server.starttls(context=trust)
            if mail.user and mail.password:
                server.login(mail.user, mail.password.reveal())
            server.send_message(message)
            with contextlib.suppress(OSError):  # it has been accepted
                server.quit()
    except OSError as error:
        cause, code = f"the mail server {mail.host}:{port} did not take it: {error}", _reply_code(error)
        if code in _LOGIN_CODES or isinstance(error, smtplib.SMTPNotSupportedError):
            raise _wrong_settings(errand, cause) from None
        raise DeliveryError(cause, permanent=500 <= code < 600) from None
    except UnicodeError:
        raise _wrong_settings(errand, "a mail server's user and password must be ASCII") from None
    return address


def _reply_code(error: OSError) -> int:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return min(code for code, _ in error.recipients.values())
    return error.smtp_code if isinstance(error, smtplib.SMTPResponseException) else 0


def _wrong_settings(errand: OutboxMessage, cause: str) -> DeliveryError:
    return DeliveryError(cause, permanent=time.time() - errand.created > _SETTINGS_PATIENCE)


def _call(errand: OutboxMessage, definitions: Definitions, _: Database) -> str:
    """The address may be a secret, so no message has it."""
    facts, user = errand.body["facts"], _user(errand, definitions)
    if not user.webhook:
        raise _wrong_settings(errand, f"the distributor's file has no `webhook` for {errand.body['user']}")
    try:
        payload = facts | {"text": text.text(facts)}
        url = httpx.URL(user.webhook.reveal())
        trust = url.scheme == "https" and tls_context(user.ca_file)
        with httpx.stream("POST", url, json=payload, verify=trust, timeout=_WEBHOOK_TIMEOUT) as reply:
            answer = f"the webhook answered {reply.status_code} {reply.reason_phrase}"
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise _wrong_settings(errand, "the webhook is not an http:// or https:// address") from None
    except httpx.HTTPError as error:
        raise Error(f"the webhook could not be reached: {error}") from None
    if not reply.is_success:
        raise http_error(answer, reply)
    return answer


def _user(errand: OutboxMessage, definitions: Definitions) -> User:
    return definitions.address_book.users.get(errand.body["user"], User())


def _pause(errand: OutboxMessage, _: Definitions, now: float) -> float | None:
    return None if now - errand.created > _PATIENCE else backoff(errand.attempts, 1.0, _LONGEST_PAUSE)


CARRIERS = {
    outbox.NOTICE: DeliveryHandler(_expand, _pause),
    EMAIL: DeliveryHandler(_mail, _pause),
    WEBHOOK: DeliveryHandler(_call, _pause),
}
