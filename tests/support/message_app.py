"""Services for the tests of durable messages and events. Each notes what it was given."""

import os
import signal

from lab import HOLD, note

import poolmgr


@poolmgr.service
def MAIL(name):
    """It fails as often as its name has "raise" or "crash" in it."""
    request = poolmgr.current_request()
    note("ran", name, os.getpid())
    note("request", f"{name}/{request.id}/{request.attempt}/{request.priority}")
    if os.path.exists("repaired"):
        return None
    if request.attempt <= name.count("raise"):
        raise RuntimeError("the mail server is down")
    if request.attempt <= name.count("crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "refuse":
        raise poolmgr.ServiceFailure("no such address")
    return poolmgr.Forward("MAIL", "raise" * 9) if name == "forward" else name


@poolmgr.service
def SLOW(gate):
    return HOLD(gate)


@poolmgr.service(events="order.*")
def KEPT(data):
    note("kept", f"{poolmgr.current_request().event}/{data}")


@poolmgr.service(events=["order.created", "*.created", "*"])
def HEARD(data):
    note("heard", f"{poolmgr.current_request().event}/{data}")


@poolmgr.service(events="poolmgr.*")
def ALERT(event):
    note("alert", poolmgr.current_request().event)
    if os.path.exists("alerts-crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    if os.path.exists("alerts-raise"):
        raise RuntimeError(event["message"])
