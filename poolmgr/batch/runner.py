"""The server `poolmgr.batch.runner`, which runs the requests that its agent starts."""

import os
import sys
from typing import Any

import poolmgr
from poolmgr.batch.definitions.loading import arguments, last_good
from poolmgr.batch.execution.runner import Runner
from poolmgr.batch.server_base import as_startup_error, log_mistake, runner_service
from poolmgr.runtime import imports

with as_startup_error():
    _file, _name = arguments.parse(sys.argv[1:], os.getcwd())
    _storage, _mistake = last_good.storage_to_use(_file)
if _mistake:
    log_mistake(_file, _mistake)
imports.add_folder(os.path.realpath(os.path.dirname(_file)))
_runner: Runner


@poolmgr.on_start
def start() -> None:
    global _runner
    with as_startup_error():
        _runner = Runner(_storage)


@poolmgr.service(runner_service(_name))
def run(call: Any) -> bool:
    """Run a request that an agent has started. A call only names a stored request, and cannot create one."""
    if call is None:  # The agent is checking that a runner answers.
        return False
    instance, ticket, heartbeat, posts = call
    if not (0 < instance < 2**63 and 0 < ticket < 2**31 and 0 < heartbeat < 2**31):
        raise poolmgr.ServiceFailure("this service is for the agent; use `poolmgr job submit`")
    return _runner.run(int(instance), int(ticket), heartbeat, posts=bool(posts))
