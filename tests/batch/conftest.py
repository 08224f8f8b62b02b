import pytest
import trustme
from support.app_database import AppDatabase
from support.batch_store import BatchStore


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request):
    if request.param == "sqlite":
        return lambda: "sqlite:///batch.db"
    return request.getfixturevalue("postgresql").create


@pytest.fixture(scope="module")
def _store_location(tmp_path_factory, new_database):
    return tmp_path_factory.mktemp("store"), new_database()


@pytest.fixture
def store(_store_location):
    store = BatchStore(*_store_location)
    yield store
    store.close()


@pytest.fixture
def app_db(new_database, tmp_path):
    """An application's database, of the same kind as the store's."""
    url = new_database()
    app_db = AppDatabase(f"sqlite:///{tmp_path}/books.db" if url.startswith("sqlite") else url)
    yield app_db
    app_db.close()


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """The paths of an authority, and of a certificate with its key that it has given to localhost."""
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "own.pem"
    )
    return str(folder / "ca.pem"), str(folder / "own.pem")
