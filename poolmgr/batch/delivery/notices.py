"""Delivers notices by mail and webhook. Each address gets its own outbox message, and its own retries."""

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
from poolmgr.batch.delivery import notice_text
from poolmgr.batch.delivery.dispatcher import DeliveryHandler
from poolmgr.batch.delivery.errors import DeliveryError, http_error, tls_context
from poolmgr.batch.store import outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.errors import Error

EMAIL, WEBHOOK = "email", "webhook"

_MAX_RETRY_DELAY, _GIVE_UP_AFTER = 300.0, 3 * 86400.0
_SETTINGS_GRACE = 3600.0  # seconds in which to correct a login or an address
_WEBHOOK_TIMEOUT = 30.0
_LOGIN_CODES = (530, 534, 535, 538)


def _split_by_address(message: OutboxMessage, definitions: Definitions, database: Database) -> None:
    book, body = definitions.address_book, message.body
    names = [*body["users"], *(name for role in body["roles"] for name in book.roles.get(role, ()))]
    users = {name: book.users[name] for name in names if name in book.users}
    unknown = [*(name for name in names if name not in users), *set(body["roles"]) - book.roles.keys()]
    addresses: dict[tuple[str, object], str] = {}
    addresses |= {(EMAIL, it.email and it.email.lower()): name for name, it in users.items()}
    addresses |= {(WEBHOOK, it.webhook): name for name, it in users.items()}
    addresses |= {(EMAIL, name): name for name in unknown}  # These deliveries fail, and say why.
    facts = body["facts"] | {"time": to_datetime(message.created).isoformat(timespec="seconds")}
    with database.locked_transaction() as transaction:
        if outbox.write(transaction, message, OutboxState.DONE):
            outbox.remove(transaction, outbox.c.id == message.id)
            for (kind, address), name in addresses.items():
                if address:
                    own = {"user": name, "facts": facts | {"id": uuid.uuid4().hex}}
                    outbox.add(transaction, kind, own, route=kind if kind == EMAIL else f"{kind} {name}")


def _send_mail(message: OutboxMessage, definitions: Definitions, _: Database) -> str:
    mail, facts = definitions.address_book.mail, message.body["facts"]
    if not (address := _user(message, definitions).email):
        raise _wrong_settings(message, f"the distributor's file has no `email` for {message.body['user']}")
    letter = EmailMessage()
    letter["From"], letter["To"], letter["Subject"] = mail.sender, address, notice_text.subject(facts)
    letter["Date"] = email.utils.formatdate(message.created)
    letter["Message-ID"] = f"<{facts['id']}@{mail.sender.rpartition('@')[2]}>"
    letter["Auto-Submitted"] = "auto-generated"
    letter.set_content(notice_text.body(facts), cte="quoted-printable")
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
            server.send_message(letter)
            with contextlib.suppress(OSError):  # it has been accepted
                server.quit()
    except OSError as error:
        cause, code = f"the mail server {mail.host}:{port} did not take it: {error}", _reply_code(error)
        if code in _LOGIN_CODES or isinstance(error, smtplib.SMTPNotSupportedError):
            raise _wrong_settings(message, cause) from None
        raise DeliveryError(cause, permanent=500 <= code < 600) from None
    except UnicodeError:
        raise _wrong_settings(message, "a mail server's user and password must be ASCII") from None
    return address


def _reply_code(error: OSError) -> int:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return min(code for code, _ in error.recipients.values())
    return error.smtp_code if isinstance(error, smtplib.SMTPResponseException) else 0


def _wrong_settings(message: OutboxMessage, cause: str) -> DeliveryError:
    return DeliveryError(cause, permanent=time.time() - message.created > _SETTINGS_GRACE)


def _call_webhook(message: OutboxMessage, definitions: Definitions, _: Database) -> str:
    """Post a notice to a webhook. Its address may be a secret, so no error includes it."""
    facts, user = message.body["facts"], _user(message, definitions)
    if not user.webhook:
        raise _wrong_settings(message, f"the distributor's file has no `webhook` for {message.body['user']}")
    try:
        payload = facts | {"text": notice_text.body(facts)}
        url = httpx.URL(user.webhook.reveal())
        trust = url.scheme == "https" and tls_context(user.ca_file)
        with httpx.stream("POST", url, json=payload, verify=trust, timeout=_WEBHOOK_TIMEOUT) as reply:
            answer = f"the webhook answered {reply.status_code} {reply.reason_phrase}"
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise _wrong_settings(message, "the webhook is not an http:// or https:// address") from None
    except httpx.HTTPError as error:
        raise Error(f"the webhook could not be reached: {error}") from None
    if not reply.is_success:
        raise http_error(answer, reply)
    return answer


def _user(message: OutboxMessage, definitions: Definitions) -> User:
    return definitions.address_book.users.get(message.body["user"], User())


def _retry_delay(message: OutboxMessage, _: Definitions, now: float) -> float | None:
    return (
        None if now - message.created > _GIVE_UP_AFTER else backoff(message.attempts, 1.0, _MAX_RETRY_DELAY)
    )


HANDLERS = {
    outbox.NOTICE: DeliveryHandler(_split_by_address, _retry_delay),
    EMAIL: DeliveryHandler(_send_mail, _retry_delay),
    WEBHOOK: DeliveryHandler(_call_webhook, _retry_delay),
}
