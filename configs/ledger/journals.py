"""The online service, which takes journals."""

import poolmgr
from poolmgr.batch import Scheduler

scheduler = Scheduler("batch.yaml")


@poolmgr.service
def JOURNAL(journal: dict) -> int:
    with scheduler.online("EDIT") as run:
        added = run.db.execute(
            "INSERT INTO journals (unit) VALUES (:unit) RETURNING id", unit=journal["unit"]
        )
        number = added.scalar_one()
        lines = [{"account": account, "amount": amount} for account, amount in journal["lines"].items()]
        run.db.execute("INSERT INTO lines VALUES (:journal, :account, :amount)", lines, journal=number)
    return number


@poolmgr.service
def STATUSES() -> dict[str, int]:
    with scheduler.online("EDIT") as run:
        return dict(run.db.execute("SELECT status, count(*) FROM journals GROUP BY status").all())
