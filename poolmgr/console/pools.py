"""The Pools page, and its forms for tuning a queue and restarting servers."""

import os
import time

import psutil
from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from poolmgr.config.tuning import TUNABLE, parse_tuning
from poolmgr.console import chart
from poolmgr.console.actions import ActionResult, ActionRunner
from poolmgr.console.sampler import MAX_SAMPLES, DomainSampler
from poolmgr.errors import Error

_SPANS = 60, 300, MAX_SAMPLES


def blueprint(sampler: DomainSampler, actions: ActionRunner) -> Blueprint:
    pools = Blueprint("pools", __name__)

    @pools.get("/")
    def overview() -> str:
        status = sampler.status()
        queues = {queue["name"]: queue for queue in status["queues"]} if status else {}
        scaled = (queue for queue in queues.values() if queue["meant_to_grow"])
        queue = queues.get(request.args.get("queue", "")) or next(scaled, next(iter(queues.values()), None))
        if queue is None:
            return render_template("pools.html", status=status)
        span = request.args.get("span", type=int)
        span = span if span in _SPANS else _SPANS[1]
        samples, decisions = sampler.history(queue["name"])
        return render_template(
            "pools.html",
            status=status,
            queue=queue,
            reasons=_reasons(sampler, queue["name"]),
            chart=chart.draw(queue, samples, decisions, time.time(), span),
            span=span,
            spans=_SPANS,
        )

    @pools.post("/set")
    def tune() -> ResponseReturnValue:
        queue = request.form["queue"]
        name = request.form.get("entry") or queue
        words = [f"{key}={text}" for key in TUNABLE if (text := request.form.get(key, "").strip())]
        page = url_for(".overview", queue=queue)

        def change() -> ActionResult:
            if not words:
                raise Error("nothing was changed; fill in at least one field")
            changed = sampler.request("set", name=name, values=parse_tuning(words))
            return ActionResult("; ".join(changed) or f"{name} has those values already", page)

        return actions.run(" ".join(["set", name, *words]), change, page)

    @pools.post("/restart")
    def restart() -> ResponseReturnValue:
        name = request.form["name"]
        page = url_for(".overview", queue=request.form.get("queue"))

        def change() -> ActionResult:
            if name in _own_names(sampler):  # the restart and this request would wait for each other
                raise Error(f"the console cannot restart itself; run `poolmgr restart {name}`")
            changed = sampler.request("restart", name=name)
            return ActionResult("; ".join(changed) or f"{name} has no server running", page)

        return actions.run(f"restart {name}", change, page)

    return pools


def _own_names(sampler: DomainSampler) -> set[str]:
    """Return the names of the entry and the queue that this console runs under, if any."""
    pids = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    servers = sampler.request("status")["servers"]
    return {server[key] for server in servers if server["pid"] in pids for key in ("name", "queue")}


def _reasons(sampler: DomainSampler, queue: str) -> list[str]:
    try:
        return [reason for answer in sampler.request("why", name=queue) for reason in answer["reasons"]]
    except Error as error:
        return [str(error)]
