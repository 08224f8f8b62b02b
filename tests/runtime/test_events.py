"""The event log, the text logger, and which processes load structlog."""

import json
from pathlib import Path

from poolmgr.runtime.events import Events, get_logger


def test_events_keep_their_key_order_and_are_rate_limited_for_each_queue(tmp_path):
    events = Events(str(tmp_path), 2**20)
    for queue in ["A"] * 13 + ["B"]:
        events.log("warning", "refused", "100% {full}", queue=queue)
    events.summarize()
    events.file.close()
    records = [json.loads(line) for line in Path(events.file.path).read_text().splitlines()]
    assert list(records[0]) == ["timestamp", "level", "event", "message", "queue"]
    assert (records[0]["level"], records[0]["message"]) == ("warning", "100% {full}")
    assert [record["queue"] for record in records[:-1]] == ["A"] * 10 + ["B"]
    assert records[-1].items() >= {"event": "repeated", "of": "refused", "count": 3, "queue": "A"}.items()


def test_the_text_logger_escapes_what_users_wrote(capsys):
    log = get_logger().bind(agent="A")
    log.warning("bad_file", message="%s \x1b[2J\udcff\ninfo forged: line", tries=3)
    get_logger().info("started")
    assert capsys.readouterr().out == (
        "warning bad_file: %s \\x1b[2J\\udcff\n\tinfo forged: line (agent=A tries=3)\ninfo started\n"
    )


def test_structlog_is_loaded_only_once_for_the_supervisor_and_nothing_loads_rich(site):
    # An audit hook is inherited by forked keepers and servers, and notes the imports of every process.
    spy = """
        import os, sys

        def note(event, arguments):
            if event == "exec" and arguments[0].co_filename.endswith(WATCHED):
                with open(os.environ["SPY"], "a") as file:
                    print(arguments[0].co_filename.split("/")[-2], os.getpid(), file=file)

        WATCHED = ("/structlog/__init__.py", "/rich/__init__.py")
        sys.addaudithook(note)
    """
    site.write("spy/sitecustomize.py", spy)
    site.env |= {"PYTHONPATH": str(site.folder / "spy"), "SPY": str(site.folder / "loaded")}
    site.boot("lab")
    client = site.python("-c", "import poolmgr; print(poolmgr.Client('app.ubb').call('ECHO', 7))")
    assert client.communicate()[0] == "7\n"
    watchdog = site.status()["watchdog"]  # It forks the supervisor.
    site.run("shutdown")
    assert (site.folder / "loaded").read_text() == f"structlog {watchdog}\n"
