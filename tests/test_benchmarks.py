"""The measurements of `make bench` see what they claim to see, and its verdicts can be misses."""

import subprocess
import sys
import threading
import time

import pytest

from bench.footprint import FRESH_SCRIPT
from bench.harness import Row, domain, on_cores
from bench.pause import call_through
from bench.publish import cells
from bench.utilization import cores_in_services
from poolmgr import CallError
from poolmgr.errors import Code, Outcome


@pytest.mark.parametrize(
    ("ours", "failed_calls", "verdict"),
    [(900, 0, "≤ 1: met"), (1100, 0, "≤ 1: **missed**"), (900, 2, "**missed**: 2 of the calls failed")],
)
def test_a_target_needs_the_ratio_and_every_call(ours, failed_calls, verdict):
    row = Row("A pause", "ms", ours, "one second", 1000, at_most=1, failed_calls=failed_calls)
    assert cells(row)[-1] == verdict


@pytest.mark.parametrize("failures", [0, 3])
def test_a_pause_lasts_from_reply_to_reply_even_past_the_end_of_its_turn(failures):
    broken, slow_calls = threading.Event(), [True] * failures + [False] * (4 - failures)

    def call(data):
        if broken.is_set() and slow_calls:
            time.sleep(0.1)
            if slow_calls.pop(0):
                raise CallError(Code.TPESYSTEM, Outcome.UNKNOWN, "the supervisor died")
        return data

    outage = call_through(call, broken.set, 0.05)
    assert outage.failed_calls == failures
    assert outage.seconds >= 0.1 * (failures + 1)


def test_a_fault_that_could_not_be_caused_is_an_error():
    def kill():
        raise ProcessLookupError

    with pytest.raises(ProcessLookupError):
        call_through(lambda data: data, kill, 0.01)


def test_services_that_share_one_core_cannot_report_more_than_one():
    with on_cores(1), domain('"bench.echo" RQADDR=Q MIN=4', "NATIVE") as booted:
        assert 0 < cores_in_services(booted.client, 600) <= 1


def test_the_fresh_interpreter_imports_no_optional_package():
    def packages(script):
        command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
        return set(subprocess.check_output(command, input="\n", text=True).split())

    assert "rich" in packages("import structlog")
    assert packages(FRESH_SCRIPT) & {"structlog", "rich", "pygments", "greenlet"} == {"structlog"}
