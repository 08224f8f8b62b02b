import pytest
from support.depot import Depot

from bench.postgresql import Postgresql


@pytest.fixture(scope="session")
def postgresql():
    server = Postgresql(fsync=False)
    yield server
    server.close()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request):
    if request.param == "sqlite":
        return lambda: "sqlite:///batch.db"
    return request.getfixturevalue("postgresql").create


@pytest.fixture(scope="module")
def _depot(tmp_path_factory, new_database):
    return tmp_path_factory.mktemp("depot"), new_database()


@pytest.fixture
def depot(_depot):
    depot = Depot(*_depot)
    yield depot
    depot.close()
