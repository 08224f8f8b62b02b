"""The application in configs/ledger."""

import random
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

from support.domains import kill, wait_for
from support.ports import free_port

from poolmgr.batch import Scheduler
from poolmgr.cli.demo.ledger import lay_out

PAUSE = """    if not __import__("os").path.exists("paused"):
        open("paused", "w").write(str(run.instance))
        __import__("time").sleep(120)
"""


def test_the_books_balance_though_a_runner_is_killed_in_the_middle_of_a_post(site):
    lay_out(site.folder, free_port())
    marking = "    run.db.execute(\n        \"UPDATE journals SET status = 'P'"
    site.edit(
        "books.py", marking, PAUSE + marking
    )  # the balances are updated, and the journals not yet marked
    site.run("boot", "ledger.ubb")
    client, chance, expected = site.client(), random.Random(3), Counter()
    calls = []
    for _ in range(80):
        unit, amount = chance.choice(["US01", "EU02"]), chance.randrange(1, 10_000)
        calls.append(client.submit("JOURNAL", {"unit": unit, "lines": {"cash": amount, "sales": -amount}}))
        expected.update({(unit, "cash"): amount, (unit, "sales"): -amount})
    calls.append(client.submit("JOURNAL", {"unit": "US01", "lines": {"cash": 1}}))

    with Scheduler(site.folder / "batch.yaml") as scheduler:
        paused = site.folder / "paused"
        victim = int(wait_for(lambda: paused.exists() and paused.read_text()))
        kill(scheduler.get(victim).pid)
        assert len({call.result() for call in calls}) == 81
        wait_for(lambda: client.call("STATUSES") == {"P": 80, "E": 1}, 60)
        request = scheduler.wait(victim, 30)
        assert (request.name, request.status, request.attempt) == ("POST", "Success", 2)
        report = wait_for(lambda: next((it.report for it in scheduler.requests(name="TRIAL_BALANCE")), None))
    assert Path(report, "trial-balance.csv").read_text().endswith("total,0\n")
    wait_for(
        lambda: "ended as Success" in "".join(log.read_text() for log in site.folder.glob("**/pager.log"))
    )
    with closing(sqlite3.connect(site.folder / "ledger.db")) as books:
        assert books.execute("SELECT DISTINCT postings FROM journals WHERE status = 'P'").fetchall() == [(1,)]
        assert {
            (unit, account): amount for unit, account, amount in books.execute("SELECT * FROM balances")
        } == expected
