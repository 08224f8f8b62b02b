"""Halts an agent or a runner just before or after one of its writes, so that a test can strike there.

A test arms a trap by making the file `trap-POINT`. The process that meets it renames that to `sprung`, writes
its pid in the journal, and waits until `sprung` has gone.
"""

import contextlib
import os
import time

from sample_processes import note

from poolmgr.batch.scheduling.runner_calls import RunnerCalls
from poolmgr.batch.store import attempts
from poolmgr.batch.store.records import Records


def meet(point):
    with contextlib.suppress(FileNotFoundError):
        os.rename(f"trap-{point}", "sprung")
        note("trapped", os.getpid())
        while os.path.exists("sprung"):
            time.sleep(0.005)


def surround(owner, name, before, after):
    action = getattr(owner, name)

    def trapped(*args, **terms):
        meet(before)
        result = action(*args, **terms)
        if result:
            meet(after)
        return result

    setattr(owner, name, trapped)


surround(Records, "initiate", None, "initiating")  # written, but not committed
surround(RunnerCalls, "start", "initiated", None)
surround(attempts, "claim", "claiming", "claimed")
surround(attempts, "finish", "finishing", "finished")
