"""The ledger's batch processes."""

import csv

from poolmgr.batch import Run


def edit(run: Run) -> None:
    """Mark the journals that balance as valid. With re_edit, check those in error again too."""
    edited = run.db.execute(
        """UPDATE journals
           SET status = CASE (SELECT sum(amount) FROM lines WHERE journal = id) WHEN 0 THEN 'V' ELSE 'E' END
           WHERE unit = :unit AND status IN ('N', :also)""",
        unit=run.params["unit"],
        also="E" if run.params.get("re_edit") == "yes" else "N",
    )
    run.progress(f"{edited.rowcount} journals edited")


def lines_to_post(run: Run) -> int:
    query = """SELECT count(*) FROM lines JOIN journals ON id = journal
               WHERE unit = :unit AND status = 'V' AND process_instance = 0"""
    return run.db.execute(query, unit=run.params["unit"]).scalar_one()


def post(run: Run) -> None:
    """Post the valid journals. After a crash, a retry resumes after the last committed step."""
    count = run.db.once("claim", claim, run)
    run.db.once("add up", add_up, run)
    run.db.once("apply", apply, run)
    run.progress(f"{count} journals posted")


def claim(run: Run) -> int:
    return run.db.claim("journals", "unit = :unit AND status = 'V'", run.params, partition_by="id")


def add_up(run: Run) -> None:
    run.db.execute(
        """INSERT INTO %Table(POST_TAO)
           SELECT %ProcessInstance, account, sum(amount) FROM lines JOIN journals ON id = journal
           WHERE process_instance = %ProcessInstance GROUP BY account"""
    )


def apply(run: Run) -> None:
    run.db.execute(
        """INSERT INTO balances
           SELECT :unit, account, amount FROM %Table(POST_TAO) WHERE process_instance = %ProcessInstance
           ON CONFLICT (unit, account) DO UPDATE SET amount = balances.amount + excluded.amount""",
        unit=run.params["unit"],
    )
    run.db.execute(
        "UPDATE journals SET status = 'P', postings = postings + 1 WHERE process_instance = %ProcessInstance"
    )


def trial_balance(run: Run) -> None:
    query = "SELECT account, amount FROM balances WHERE unit = :unit ORDER BY account"
    rows = run.db.execute(query, unit=run.params["unit"]).all()
    with run.step("write"), (run.folder / "trial-balance.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("account", "amount"), *rows, ("total", sum(row.amount for row in rows))])
