"""The Pools page, and its changes."""

import os
import time

import psutil
from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from poolmgr.config.tuning import parse_tuning
from poolmgr.console import chart
from poolmgr.console.actions import ActionRunner, Done
from poolmgr.console.sampler import KEPT, DomainSampler
from poolmgr.errors import Error

_SPANS = 60, 300, KEPT
_KEYS = "MIN", "MAX", "LOW", "TERMINATE", "HIGH", "CREATE", "TARGETWAIT", "MAXQUEUE"


def pages(watch: DomainSampler, changes: ActionRunner) -> Blueprint:
    pools = Blueprint("pools", __name__)

    @pools.get("/")
    def overview() -> str:
        status = watch.status()
        queues = {queue["name"]: queue for queue in status["queues"]} if status else {}
        scaled = (queue for queue in queues.values() if queue["meant_to_grow"])
        queue = queues.get(request.args.get("queue", "")) or next(scaled, next(iter(queues.values()), None))
        if queue is None:
            return render_template("pools.html", status=status)
        span = request.args.get("span", type=int)
        span = span if span in _SPANS else _SPANS[1]
        samples, decisions = watch.history(queue["name"])
        return render_template(
            "pools.html",
            status=status,
            queue=queue,
            reasons=_reasons(watch, queue["name"]),
            chart=chart.draw(queue, samples, decisions, time.time(), span),
            span=span,
            spans=_SPANS,
        )

    @pools.post("/set")
    def tune() -> ResponseReturnValue:
        queue = request.form["queue"]
        name = request.form.get("entry") or queue
        words = [f"{key}={text}" for key in _KEYS if (text := request.form.get(key, "").strip())]
        page = url_for(".overview", queue=queue)

        def change() -> Done:
            if not words:
                raise Error("nothing was changed; fill in at least one field")
            changed = watch.ask("set", name=name, values=parse_tuning(words))
            return Done("; ".join(changed) or f"{name} has those values already", page)

        return changes.make(" ".join(["set", name, *words]), change, page)

    @pools.post("/restart")
    def restart() -> ResponseReturnValue:
        name = request.form["name"]
        page = url_for(".overview", queue=request.form.get("queue"))

        def change() -> Done:
            if name in _own_names(watch):  # the restart would wait for this request, and this for it
                raise Error(f"the console cannot restart itself; run `poolmgr restart {name}`")
            changed = watch.ask("restart", name=name)
            return Done("; ".join(changed) or f"{name} has no server running", page)

        return changes.make(f"restart {name}", change, page)

    return pools


def _own_names(watch: DomainSampler) -> set[str]:
    pids = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    servers = watch.ask("status")["servers"]
    return {it[key] for it in servers if it["pid"] in pids for key in ("name", "queue")}


def _reasons(watch: DomainSampler, queue: str) -> list[str]:
    try:
        return [reason for found in watch.ask("why", name=queue) for reason in found["reasons"]]
    except Error as error:
        return [str(error)]
