"""A fault in the supervisor's own code is told apart from a command that it does not know."""

import pytest

from poolmgr.client import admin
from poolmgr.errors import Refused


def test_an_internal_error_is_logged_and_only_an_unknown_command_is_blamed_on_the_version(site):
    client = site.boot("lab RQADDR=Q")
    for command, arguments in [("newer", {}), ("why", {"newer": 1}), ("boot", {"part": {"newer": 1}})]:
        with pytest.raises(Refused, match="does not understand"):
            admin.request(site.home, command, **arguments)
    assert not site.events("command_failed")
    # `set` fails at once, and `stop` when it is first stepped.
    for command, arguments in [
        ("set", {"name": "Q", "values": {"MIN": "x"}}),
        ("stop", {"part": {}, "wait": "x"}),
    ]:
        with pytest.raises(Refused, match=f"{command} failed with an internal error"):
            admin.request(site.home, command, **arguments)
    first, second = (event["detail"] for event in site.events("command_failed"))
    assert "Traceback" in first and "ValueError" in first and "TypeError" in second
    assert client.call("ECHO", 1) == 1 and not site.events("supervisor_restarted")
