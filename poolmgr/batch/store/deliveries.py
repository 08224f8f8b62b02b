"""The errands that follow from the end of a request, or from a change in a server."""

from collections.abc import Iterable
from typing import Any

from poolmgr.batch.definitions.model.notices import Recipient
from poolmgr.batch.rules.status import FAILED, Status
from poolmgr.batch.store import agents, outbox
from poolmgr.batch.store.records import Records, RequestRecord
from poolmgr.store.database import Transaction

_EVENTS = {Status.SUCCESS: "success", Status.SUCCESS_WITH_WARNING: "warning"} | dict.fromkeys(FAILED, "error")


def enqueue_deliveries(records: Records, ended: RequestRecord) -> None:
    transaction, task = records.transaction, records.terms(ended.terms).task
    setup = agents.setup_of(transaction, ended.server)
    if setup.agent.distribution and ended.worker:
        outbox.remove(transaction, outbox.c.instance == ended.instance)
        places: dict[str, Any] = {
            "server": ended.server,
            "instance": ended.instance,
            "family": records.root(ended).instance,
        }
        outbox.add(transaction, outbox.REPORT, {"web": task.output_type == "web"}, **places)
    if event := _EVENTS.get(ended.status):
        facts = {
            "instance": ended.instance,
            "name": task.name,
            "status": ended.status,
            "message": ended.message,
        }
        notify(
            transaction,
            event,
            (*task.notify, *setup.agent.notify),
            agent=ended.server,
            host=setup.host,
            **facts,
        )


def notify(transaction: Transaction, event: str, recipients: Iterable[Recipient], **facts: Any) -> None:
    if wanting := [each for each in recipients if event in each.on]:
        body = {
            "users": [each.user for each in wanting if each.user],
            "roles": [each.role for each in wanting if each.role],
            "facts": {"event": event, "database": transaction.database.backend.name, **facts},
        }
        outbox.add(transaction, outbox.NOTICE, body)
