"""One short use of each dependency. CI also runs it at their lowest versions, and on conda-forge's Python."""

import contextlib
import sys

import httpx
import pytest
from support.batch_domain import BatchDomain, entries
from support.domains import wait_for
from support.ports import free_port

from bench.postgresql import Postgresql

TOKEN = "a-token-for-the-smoke-test"
DEFINITIONS = """
    application_database: {application}
    processes:
      REPORT: {{run: "sample_processes:report", params: {{megabytes: 2}}}}
      FAIL: {{command: [sh, -c, "exit 3"]}}
      SQL: {{run: "sums:add"}}
    jobs:
      BOTH: {{items: [SQL, REPORT]}}
    recurrences:
      NIGHTLY: {{process: SQL, cron: "30 2 29 2 *", zone: Europe/Paris}}
    report_nodes:
      Web: {{host: 127.0.0.1, port: {port}, path: reports}}
    agents:
      A: {{distribution: {{node: Web, interval: 1s, max_attempts: 30}}}}
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def databases(request):
    if request.param == "sqlite":
        yield "sqlite:///batch.db", "sqlite:///books.db"
    else:
        with contextlib.closing(Postgresql(fsync=False, port=free_port())) as server:
            yield server.create(), server.create()


def test_a_domain_serves_calls_runs_a_job_and_shows_both(databases, site):
    definitions = DEFINITIONS.format(application=databases[1], port=free_port())
    domain, port = BatchDomain(site, definitions, databases[0]), free_port()
    site.write("sums.py", "def add(run):\n    print(run.db.execute('SELECT 40 + :two', two=2).scalar())")
    site.env["POOLMGR_CONSOLE_TOKEN"] = TOKEN
    poolmgr = f"{sys.executable} -P -m poolmgr"
    client = site.boot(
        "lab RQADDR=ORDERS MIN=2 MAX=2\n"
        f'console COMMAND="{poolmgr} console --listen 127.0.0.1:{port}"\n'
        f'receiver COMMAND="{poolmgr} receiver Web --batch batch.yaml"\n'
        + entries(pool="MIN=1 MAX=1", also=["distributor"])
    )
    assert client.call("ECHO", {"text": "é"}) == {"text": "é"}

    with domain.scheduler as scheduler:
        assert domain.run("BOTH").status == "Success"
        assert scheduler.output(2).read_text() == "42\n"
        assert domain.run("FAIL").exit_code == 3
        assert httpx.get(wait_for(lambda: scheduler.get(3).report), trust_env=False).status_code == 200
    assert "-02-29 02:30" in domain.say("recurrence", "list")

    def console(path):
        with contextlib.suppress(httpx.ConnectError):
            headers = {"Authorization": f"Bearer {TOKEN}"}
            return httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, trust_env=False).text

    assert "ORDERS" in wait_for(lambda: console("/"))
    assert 'queue="ORDERS"' in console("/metrics")
    assert "BOTH" in console("/batch/")
    site.run("shutdown")
    logs = "".join(path.read_text() for path in site.folder.glob(".poolmgr/**/*.log"))
    assert "the console is at" in logs and "Warning" not in logs and "Traceback" not in logs
