"""`poolmgr bench`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import click

from poolmgr.cli import options
from poolmgr.cli import options as completion
from poolmgr.cli.load import options as loads
from poolmgr.cli.load import report as results
from poolmgr.cli.output import Ticker, interruption

if TYPE_CHECKING:
    from poolmgr.loadtest.generator.bench import Progress
    from poolmgr.loadtest.generator.payloads import Source


@click.command("bench")
@click.argument("service", required=False, shell_complete=completion.services)
@click.argument("data", required=False)
@options.target
@loads.options
@click.option(
    "--payloads", type=options.path, metavar="FILE", help="Send the values of this JSON-lines file, in turn."
)
@click.option("--function", metavar="FILE.py:NAME", help="Send what NAME(number, random) returns.")
@click.option(
    "-p", "--processes", type=click.IntRange(1, 256), default=1, metavar="N", help="Send from N processes."
)
@results.options
def command(service: str | None, config: str | None, **given: Any) -> None:
    """Load a running domain, and report how it coped.

    A request carries DATA as text, or a payload, or else its --time in seconds, for a service that
    sleeps. Latency counts from when a request was meant to be sent. Ctrl-C ends the run with a report.

    \b
    Examples:
      poolmgr bench TOUPPER hello --rate 500 --duration 30s --require 'latency.p99<20ms'
      poolmgr bench ORDER --payloads orders.jsonl --callers 16 --baseline last.json
      poolmgr bench --scenario burst.yaml --html burst.html
    """
    from poolmgr.loadtest.generator.bench import bench

    load = loads.gathered(loads.LoadOptions, given)
    chosen = loads.gathered(results.ResultOptions, given)
    scenario = load.build(service, _payloads(given["data"], given["payloads"], given["function"]))
    outlet = results.Results(chosen, scenario, (config, load.scenario, given["payloads"]))
    meter = _Line(chosen.quiet, scenario.duration, scenario.warmup)
    with contextlib.closing(meter), interruption() as interrupted, loads.usage_errors():
        terms = {name: given[name] for name in ("key", "server_key", "processes")}
        report = bench(scenario, config, progress=meter.update, interrupted=interrupted, **terms)
    outlet.deliver(report)


def _payloads(data: str | None, file: str | None, function: str | None) -> Source | None:
    from poolmgr.loadtest.generator.payloads import Fixed, Function, Lines

    with loads.usage_errors():
        kinds = ((Fixed, data), (Lines, file), (Function, function))
        sources: list[Source] = [kind(text) for kind, text in kinds if text is not None]
        if len(sources) > 1:
            raise ValueError("give only one of DATA, --payloads and --function")
    return sources[0] if sources else None


class _Line(Ticker):
    def __init__(self, quiet: bool, duration: float, warmup: float) -> None:
        super().__init__(quiet)
        self._duration = duration
        self._warmup = warmup
        self._shown = 0.0, 0

    def update(self, now: Progress) -> None:
        then, sent = self._shown
        if not self.due or now.at < then + 0.1:
            return
        self._shown = now.at, now.sent
        stage = " (warm-up)" if now.at < self._warmup else " (last replies)" * (now.at >= self._duration)
        queues = f", depth {now.gauge.depth}, {now.gauge.servers} servers" if now.gauge else ""
        self.show(
            f"{now.at:.0f} of {self._duration:.0f} s{stage}: {(now.sent - sent) / (now.at - then):.0f}/s, "
            f"{now.sent} sent, {now.sent - now.ended} out, {now.failed} errors{queues}"
        )
