"""The application in configs/ledger, from journals to a report and a notice."""

import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import poolmgr
from poolmgr.batch import Request, Scheduler
from poolmgr.batch.rules.status import FINISHED
from poolmgr.cli.output import echo
from poolmgr.testing import Domain

_PACKAGE = Path(poolmgr.__file__).parent
_PORT = "8071"
_JOURNALS, _UNBALANCED = 120, 2
_LONGEST = 90.0


def lay_out(folder: Path) -> None:
    """A copy that is ready to boot, on a port of its own. The files are in a wheel, or in a checkout."""
    source = next(filter(Path.is_dir, (_PACKAGE / "configs/ledger", _PACKAGE.parent / "configs/ledger")))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    for file in source.iterdir():
        if file.suffix in (".py", ".ubb", ".yaml"):
            (folder / file.name).write_text(file.read_text().replace(_PORT, port))
    subprocess.run([sys.executable, folder / "prepare.py"], check=True, stdout=subprocess.DEVNULL)


def show() -> None:
    echo("A service takes journals for two business units. When enough pile up, an autopilot starts EDIT,")
    echo("and then the job CLOSE: POST in two partitions, each on its own temporary table, and a report.\n")
    with tempfile.TemporaryDirectory() as name:
        lay_out(folder := Path(name))
        with Domain(folder / "ledger.ubb") as domain, Scheduler(folder / "batch.yaml") as scheduler:
            requests = _watch(domain, scheduler)
            report = next(it for it in requests if it.report)
            echo(f"\nThe last trial balance that was posted, for {report.run_control}:")
            echo(
                "".join(
                    f"  {line}"
                    for line in Path(report.report or "", "trial-balance.csv").read_text().splitlines(True)
                )
            )
            statuses = domain.client.call("STATUSES")
    echo(f"{statuses['P']} journals were posted. {statuses['E']} did not balance, and await mending.")
    echo("Shut down and cleaned up. The application is configs/ledger in poolmgr's source.")


def _watch(domain: Domain, scheduler: Scheduler) -> list[Request]:
    """Returns the requests, once all is posted and told."""
    chance, start, entered = random.Random(1), time.monotonic(), 0
    told: set[int] = set()
    notices: list[str] = []
    while (elapsed := time.monotonic() - start) < _LONGEST:
        while entered < min(_JOURNALS, 25 * elapsed):
            amount, slip = chance.randrange(1000, 90_000), entered < _UNBALANCED
            lines = {
                chance.choice(["cash", "receivables"]): amount + slip,
                chance.choice(["sales", "loans"]): -amount,
            }
            domain.client.call("JOURNAL", {"unit": chance.choice(["US01", "US01", "EU02"]), "lines": lines})
            entered += 1
        left = domain.client.call("STATUSES").keys() - {"P", "E"}
        requests = [it for it in scheduler.requests(limit=1000) if it.name != "GL"]
        for it in reversed(requests):
            if it.status in FINISHED and not it.items and not it.reason and it.instance not in told:
                told.add(it.instance)
                what = f"{it.name} {it.run_control}" + f", partition {it.partition}" * bool(it.partition)
                how = it.message or it.progress or it.distribution
                echo(f"{elapsed:4.1f}s  {entered:3} entered  {what:24} {how}")
        heard = [line.partition("notice: ")[2] for line in domain.output().splitlines() if "notice: " in line]
        for notice in heard[len(notices) :]:
            echo(f"{elapsed:4.1f}s  {entered:3} entered  the accountants are told: {notice}")
        notices = heard
        settled = all(it.instance in told for it in requests if not it.items)
        if (
            entered == _JOURNALS
            and not left
            and settled
            and len(notices) == sum(it.name == "CLOSE" for it in requests)
        ):
            return requests
        time.sleep(0.2)
    raise poolmgr.Error(f"the journals were not all posted after {_LONGEST:g} s; is this machine very busy?")
