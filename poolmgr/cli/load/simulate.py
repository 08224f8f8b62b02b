"""`poolmgr simulate` tries a configuration under a simulated load, or searches for the cheapest one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from poolmgr.cli import options
from poolmgr.cli.load.options import LoadOptions, from_options, load_options, period_option, usage_errors
from poolmgr.cli.load.progress import ProgressLine
from poolmgr.cli.load.report import Reporter, ReportOptions, report_options
from poolmgr.wire.headers import BATCH_WAIT, MAX_BATCH, Batching

if TYPE_CHECKING:
    from poolmgr.loadtest.loads.load import Load
    from poolmgr.loadtest.results.report import Report
    from poolmgr.loadtest.simulation.model import DomainModel

_SEEDS_TO_RECOMMEND = 3


@options.examples(
    "poolmgr simulate app.ubb --rate 30 --duration 1h --time 'exponential 200ms'",
    "poolmgr simulate app.ubb --scenario burst.yaml --seeds 5 TARGETWAIT=250ms MAX=24",
    "poolmgr simulate app.ubb --trace monday.trace --recommend --wait 250ms",
)
@click.command("simulate")
@click.argument("file", type=options.path)
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@options.file("--trace", help="Replay what `poolmgr record` wrote.")
@click.option("--service", metavar="NAME", help="The service that --rate or --callers loads.")
@load_options
@options.count("--seeds", bounds=(1, 1000), help="Average N runs. Default: 1; to recommend, 3.")
@click.option("--queue", metavar="NAME", help="The queue to load and tune, if there are several.")
@options.duration("--start-time", help="How long a server takes to start. Default: 10ms, or as recorded.")
@options.count("--batch", bounds=(1, MAX_BATCH), help="Every service runs in micro-batches of up to N.")
@options.duration("--batch-wait", help="How long a micro-batch waits to fill. Default: 5ms.")
@click.option("--recommend", is_flag=True, help="Search for the cheapest MIN, MAX and -p that meet --wait.")
@period_option("--wait", help="The wait to meet. Default: the queue's TARGETWAIT.")
@click.option(
    "--percentile",
    type=click.FloatRange(50, 100),
    metavar="P",
    help="The percentile for --wait. Default: 99.",
)
@options.count("--max-servers", bounds=(1, 1000), help="The highest MAX to try. Default: 200.")
@report_options
def command(file: str, words: tuple[str, ...], recommend: bool, **given: Any) -> None:
    """Predict how a configuration handles a load, without booting it.

    It runs poolmgr's own queues and policies on a simulated clock, and imports no program. KEY=VALUE words
    override the file's values, as in `poolmgr set`.
    """
    from poolmgr.config.tuning import parse_tuning
    from poolmgr.loadtest.simulation.model import read_model
    from poolmgr.loadtest.simulation.simulator import simulate, tuned

    for name in ("wait", "percentile", "max_servers"):
        if given[name] is not None and not recommend:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --recommend")
    if given["batch_wait"] is not None and given["batch"] is None:
        raise click.UsageError("--batch-wait needs --batch")
    reporting, queue = from_options(ReportOptions, given), given["queue"]
    with usage_errors():
        values = parse_tuning(words)
        if recommend and values.keys() - {"MAXQUEUE"}:
            raise ValueError("--recommend chooses those values itself; to bound it, give --max-servers")
        load, seeds, start_times = _load(given, _SEEDS_TO_RECOMMEND if recommend else 1)
    reporter = Reporter(reporting, load, (file, given["scenario"], given["trace"]))
    model = read_model(file, load, queue, start_times if given["start_time"] is None else given["start_time"])
    if given["batch"]:
        batching = Batching(
            given["batch"], BATCH_WAIT if given["batch_wait"] is None else given["batch_wait"]
        )
        model = replace(model, batches=dict.fromkeys(load.offered_by, batching))
    model = tuned(model, values, queue) if values else model
    with contextlib.closing(ProgressLine(reporting.quiet, None if recommend else len(seeds))) as progress:
        if recommend:
            report = _recommend(model, load, seeds, given, progress)
        else:
            report = simulate(model, load, _with_progress(seeds, progress))
    reporter.deliver(replace(report, target=" ".join([report.target, *words])))


def _load(given: dict[str, Any], runs: int) -> tuple[Load, range, Mapping[str, float]]:
    """Return the load that the options describe, the seeds to run, and any recorded start times."""
    from poolmgr.loadtest.loads.trace import Trace

    load = from_options(LoadOptions, given)
    if given["trace"] is None:
        if load.scenario is None and load.rate is None and load.callers is None:
            raise ValueError("give a load: --scenario, --trace, --rate or --callers")
        scenario = load.build(given["service"] or (None if load.scenario else "WORK"))
        return scenario, range(scenario.seed, scenario.seed + (given["seeds"] or runs)), {}
    reason = "--trace, which gives every request"
    load.exclude_shape(reason)
    load.exclude(reason, "scenario", "time", "even", "seed")
    if given["seeds"] or given["service"]:
        raise ValueError(f"--seeds and --service do not go with {reason}")
    trace = Trace(given["trace"], load.warmup or 0.0, load.timeout)
    return trace, range(1, 2), trace.start_times


def _with_progress(seeds: Sequence[int], progress: ProgressLine) -> Iterator[int]:
    for done, seed in enumerate(seeds):
        progress.show(f"run {done + 1} of {len(seeds)}", done)
        yield seed


def _recommend(
    model: DomainModel, load: Load, seeds: range, given: dict[str, Any], progress: ProgressLine
) -> Report:
    from poolmgr.loadtest.simulation.recommend import DEFAULT_MAX_SERVERS, Goal, recommend
    from poolmgr.loadtest.simulation.simulator import simulate

    goals = {}
    for name, entries in model.loaded.items():
        if given["queue"] in (None, name, *(entry.name for entry in entries)):
            if not (wait := given["wait"] or entries[0].target_wait):
                raise click.UsageError("--recommend needs the wait to meet, such as --wait 250ms")
            goals[name] = Goal(wait, given["percentile"] or Goal.percent)
    if not goals:
        raise click.UsageError(f"the load does not reach that --queue, only {', '.join(model.loaded)}")

    recommendations, max_servers = [], given["max_servers"] or DEFAULT_MAX_SERVERS
    for name, goal in goals.items():
        model, recommendation = recommend(model, load, seeds, goal, name, max_servers, progress.show)
        recommendations.append(recommendation)
    report = simulate(model, load, seeds)
    note = "the figures are for the settings recommended, which fit this load closely; leave a margin"
    return replace(report, recommendations=recommendations, notes=[*report.notes, note])
