import pytest

from bench.programs import find
from poolmgr.bridge.loopback import nats_server


@pytest.fixture(scope="session")
def nats():
    with nats_server(find("nats-server")) as url:
        yield url
