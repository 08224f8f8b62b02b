"""The jobs that each scheduler runs."""

import os
import time
from typing import Any


def work(gate: str | None) -> bool:
    """Do nothing, or if `gate` names a file, add a dot to it and wait until it is deleted."""
    if gate:
        with open(gate, "a") as file:
            file.write(".")
        while os.path.exists(gate):
            time.sleep(0.001)
    return True


def task(order: list[str] | None) -> None:
    """Do nothing, or "hold" at a gate as `work` does, or "note" the time in a file."""
    if order and order[0] == "hold":
        work(order[1])
    elif order:
        with open(order[1], "w") as file:
            file.write(repr(time.monotonic()))


def post(run: Any) -> None:
    """Post this partition's journals. Each costs about a millisecond of pure Python."""
    run.db.once("claim", lambda: run.db.claim("journals", partition_by="id"))
    rows = run.db.execute("SELECT id FROM journals WHERE process_instance = %ProcessInstance").scalars()
    sums = [{"id": row, "amount": sum(row * step % 7 for step in range(20_000))} for row in rows]
    run.db.execute("INSERT INTO %Table(POST_TAO) VALUES (%ProcessInstance, :id, :amount)", sums)
    run.db.execute(
        "UPDATE journals SET postings = postings + 1, amount = t.amount "
        "FROM %Table(POST_TAO) t WHERE t.id = journals.id"
    )
    run.db.release("journals")


def process(run: Any) -> None:
    work(run.params["gate"])
