"""What `check` says of a file with several machines."""

import pytest

from poolmgr.config.load import load
from poolmgr.config.settings import Inputs

START = '*RESOURCES\nDOMAINID d\nNATS "nats://localhost"\n'
TWO = "*MACHINES\nh1 LMID=A\nh2 LMID=B\n"


def loaded(tmp_path, text, machine="A"):
    (tmp_path / "app.ubb").write_text(text + "*SERVERS\nx SRVGRP=G\n")
    return load(str(tmp_path / "app.ubb"), programs=False, inputs=Inputs(machine=machine))


@pytest.mark.parametrize(
    ("text", "words", "stops_boot"),
    [
        (TWO, "have no NATS to join them", True),
        ('*RESOURCES\nNATS "nats://localhost"\n', "needs a written DOMAINID", True),
        (START.replace("nats://localhost", "nats://far.example"), "needs TLS and credentials", True),
        (START.replace("nats://localhost", "tls://far.example"), "needs credentials", True),
        (START.replace("nats://localhost", "nats://u:hunter2x@far.example"), "needs TLS,", True),
        (START.replace("nats://localhost", "localhost:4222"), "not a NATS URL", True),
        (START + "*SERVICES\nS DURABLE=Y\n", "need PostgreSQL", True),
        (START + TWO.replace("=A", "=C"), "there is no machine A", True),
        (START + TWO + "*GROUPS\nG LMID=A,B\n", "the alternate LMID has no effect", False),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words, stops_boot):
    (found,) = [it for it in loaded(tmp_path, text).diagnostics if words in it.message]
    assert (found.severity == "error" or found.blocks_boot) == stops_boot
    assert "hunter2x" not in found.render()


@pytest.mark.parametrize(("name", "count"), [("A", 1), ("h1", 1), ("B", 0)])
def test_a_machine_is_named_by_its_lmid_or_its_host(tmp_path, name, count):
    assert len(loaded(tmp_path, START + TWO + "*GROUPS\nG LMID=A\n", name).settings.entries) == count
