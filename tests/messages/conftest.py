import json
import shutil
from pathlib import Path

import pytest

APP = Path(__file__).parents[1] / "support/message_app.py"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_url(request):
    """A function that gives the DATABASE of a new database."""
    if request.param == "sqlite":
        return lambda: "sqlite:///messages.db"
    return request.getfixturevalue("postgresql").create


@pytest.fixture(scope="session")
def boot():
    def boot(site, servers, services, resources=""):
        shutil.copy(APP, site.folder / "mail.py")
        site.messages = lambda *words: json.loads(
            site.run("message", *words, "-c", "app.ubb", "--json").stdout
        )
        return site.boot(servers, resources, services)

    return boot
