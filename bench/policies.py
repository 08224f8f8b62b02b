"""Compares the scaling policies with `poolmgr simulate`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SCENARIOS = Path(__file__).parents[1] / "configs/scenarios"
LOADS = (
    *((name, "10ms") for name in ("burst", "steady", "ramp", "daily", "heavy-tail")),
    *((name, "5s") for name in ("burst", "steady")),
)
POLICIES = {
    "`TARGETWAIT=250ms`": "MIN=2 TARGETWAIT=250ms",
    "`-p 1,1:1,0`": 'MIN=2 CLOPT="-p 1,1:1,0"',
    "`-p 2,60:5,10`": 'MIN=2 CLOPT="-p 2,60:5,10"',
    "Fixed at 24": "MIN=24",
}


def policies() -> Iterator[list[str]]:
    yield ["Load", "Start", *POLICIES]
    for load, start in LOADS:
        yield [load, start, *(_cell(load, start, keywords) for keywords in POLICIES.values())]


def _cell(load: str, start: str, keywords: str) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".ubb") as file:
        print(f"*SERVERS\nsleeper RQADDR=Q MAX=24 {keywords}", file=file, flush=True)
        command = [sys.executable, "-m", "poolmgr", "simulate", file.name, "--seeds=5", "--json", "--quiet"]
        command += [f"--scenario={SCENARIOS / load}.yaml", f"--start-time={start}"]
        report = json.loads(subprocess.check_output(command))
    return f"{report['wait']['p99']:.2f} s, {report['server_seconds_per_work']:.2f}, {report['spawns']:.0f}"
