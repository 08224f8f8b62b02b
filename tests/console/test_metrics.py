"""What Prometheus gets from a real domain."""

import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.domains import REPOSITORY, failure, kill, wait_for

from bench.programs import find
from poolmgr.console.metrics import exposition

ALERTS = REPOSITORY / "configs/alerts.yml"


def samples(status):
    families = text_string_to_metric_families(exposition(status).decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def promtool(*args, text=b""):
    result = subprocess.run([find("promtool"), "check", *args], input=text, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def status(shared):
    """After a crash, five calls and a refusal, with one request running and one waiting."""
    client = shared.boot("""
        lab SRVID=1 RQADDR="Q" MIN=1 MAX=2 MAXQUEUE=1 CLOPT="-A -p 1,60:7,50"
        lab SRVID=5 RQADDR="T" MIN=1 MAX=2 TARGETWAIT=250ms MAXDISPATCHTHREADS=4 CLOPT="-s WHO"
    """)
    kill(*shared.pids(queue="Q"))
    wait_for(lambda: shared.queue()["crashes"])
    shared.settled(2)
    for number in range(5):
        client.call("ECHO", number)
    shared.hold(client, "gate")
    client.submit("ECHO", 0)
    assert failure(client.call, "ECHO", 0).code == "TPELIMIT"
    yield shared.status()
    shared.write("gate")


def test_the_metrics_say_what_happened(status):
    found = samples(status)
    expected = {
        ("poolmgr_up",): 1,
        ("poolmgr_domain_state", "running"): 1,
        ("poolmgr_servers", "lab", "busy"): 1,
        ("poolmgr_servers", "lab", "dead"): 0,
        ("poolmgr_queue_depth", "Q"): 1,
        ("poolmgr_queue_slots", "T"): 4,
        ("poolmgr_queue_used_slots", "T"): 0,
        ("poolmgr_queue_used_slots", "Q"): 1,
        ("poolmgr_queue_high_water", "Q"): 7,
        ("poolmgr_queue_target_wait_seconds", "T"): 0.25,
        ("poolmgr_queue_crashes_total", "Q"): 1,
        ("poolmgr_queue_requests_done_total", "Q"): 5,
        ("poolmgr_queue_requests_refused_total", "Q"): 1,
        ("poolmgr_queue_wait_seconds_bucket", "0.0001", "Q"): 5,
        ("poolmgr_queue_service_seconds_bucket", "100.0", "Q"): 5,
        ("poolmgr_queue_service_seconds_count", "Q"): 5,
        ("poolmgr_queue_service_seconds_count", "T"): 0,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["poolmgr_queue_oldest_wait_seconds", "Q"] > 0
    assert ("poolmgr_queue_high_water", "T") not in found


def test_a_domain_that_is_down_has_one_series():
    assert samples(None) == {("poolmgr_up",): 0}


def test_the_manual_lists_every_metric_and_the_alerts_use_no_other(status):
    def names(text):
        return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"poolmgr_\w+", text)}

    served = names(exposition(status).decode())
    assert names((REPOSITORY / "docs/metrics.md").read_text()) == served
    assert names(ALERTS.read_text()) <= served


def test_promtool_accepts_the_metrics_and_the_alerts(status):
    promtool("metrics", text=exposition(status))
    promtool("metrics", text=exposition(None))
    promtool("rules", ALERTS)
