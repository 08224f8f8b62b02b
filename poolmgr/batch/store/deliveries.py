"""Putting reports and notices in the outbox when a request ends or a server's status changes."""

from collections.abc import Iterable
from typing import Any

from poolmgr.batch.definitions.model.delivery import Recipient
from poolmgr.batch.rules.status import FAILED, Status
from poolmgr.batch.store import agents, outbox
from poolmgr.batch.store.records import Records, RequestRecord
from poolmgr.store.database import Transaction

_EVENTS = {Status.SUCCESS: "success", Status.SUCCESS_WITH_WARNING: "warning"} | dict.fromkeys(FAILED, "error")


def enqueue_deliveries(records: Records, ended: RequestRecord) -> None:
    transaction, task = records.transaction, records.key_of(ended).task
    config = agents.config_of(transaction, ended.server)
    if config.agent.distribution and ended.worker:
        outbox.remove(transaction, outbox.c.instance == ended.instance)
        body, root = {"web": task.output_type == "web"}, records.root(ended).instance
        outbox.add(
            transaction, outbox.REPORT, body, server=ended.server, instance=ended.instance, family=root
        )
    if event := _EVENTS.get(ended.status):
        facts = {"agent": ended.server, "host": config.host, "instance": ended.instance, "name": task.name}
        recipients = (*task.notify, *config.agent.notify)
        notify(transaction, event, recipients, **facts, status=ended.status, message=ended.message)


def notify(transaction: Transaction, event: str, recipients: Iterable[Recipient], **facts: Any) -> None:
    """Queue one notice for those of the recipients who have subscribed to the event."""
    if subscribed := [recipient for recipient in recipients if event in recipient.on]:
        body = {
            "users": [recipient.user for recipient in subscribed if recipient.user],
            "roles": [recipient.role for recipient in subscribed if recipient.role],
            "facts": {"event": event, "database": transaction.database.backend.name, **facts},
        }
        outbox.add(transaction, outbox.NOTICE, body)
