"""One caller's latency beside a bare `zmq.proxy`, and the cost of an idle domain."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from bench.proxy import proxied
from poolmgr.testing import Domain

PAYLOAD = bytes(100)
ROUNDS, CALLS, IDLE = 20, 1000, 20


def latencies(call: Callable[[bytes], object]) -> list[float]:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        reply = call(PAYLOAD)
        times.append(time.perf_counter() - start)
        assert reply == PAYLOAD
    return times


def idle_share(domain: Domain) -> float:
    watchdog = psutil.Process(domain.status()["watchdog"])
    processes = [watchdog, *watchdog.children(recursive=True)]

    def used() -> float:
        tasks = (task for process in processes for task in Path(f"/proc/{process.pid}/task").iterdir())
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    before = used()
    time.sleep(IDLE)
    return (used() - before) / IDLE


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "bench.ubb")
        file.write_text('*SERVERS\n"bench.echo" RQADDR=Q MIN=2\n')
        with Domain(file) as domain, proxied() as bare:
            calls: dict[str, Callable[[bytes], object]]
            calls = {"zmq.proxy": bare, "poolmgr": partial(domain.client.call, "ECHO")}
            times: dict[str, list[float]] = {name: [] for name in calls}
            for number in range(1 + ROUNDS):
                for name, call in calls.items():
                    times[name] += latencies(call)[: CALLS if number else 0]  # the first round warms up
            medians = {name: statistics.median(each) for name, each in times.items()}
            for name, median in medians.items():
                print(
                    f"{name}: median {median * 1e6:.0f} us, {median / medians['zmq.proxy']:.2f} x zmq.proxy"
                )
            print(f"idle domain: {idle_share(domain):.2%} of a core")


main()
