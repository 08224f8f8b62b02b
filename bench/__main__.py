"""`python -m bench` measures everything and rewrites docs/performance.md. With --only, it just prints."""

import argparse

from bench import publish
from bench.burst import burst
from bench.footprint import idle, memory, spawn
from bench.policies import policies
from bench.scale import scale
from bench.speed import large, latency, throughput

MEASURES = {each.__name__: each for each in (latency, throughput, large, spawn, memory, idle, scale, burst)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MEASURES, "policies"])
    only = parser.parse_args().only
    rows = []
    for name, measure in MEASURES.items():
        for row in measure() if not only or name in only else ():
            print(*publish.cells(row), sep=" | ", flush=True)
            rows.append(row)
    lines = list(policies()) if not only or "policies" in only else []
    for line in lines:
        print(*line, sep=" | ")
    if not only:
        publish.write_table("speed", [publish.TITLES, *map(publish.cells, rows)])
        publish.write_table("policies", lines)
        publish.write_chart(rows)


if __name__ == "__main__":
    main()
