"""poolmgr inside other programs: a web server, and a user's own tests."""

import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.domains import wait_for

WEB = """
import flask, poolmgr

app = flask.Flask(__name__)
client = poolmgr.Client("app.ubb")
client.call("ECHO")  # so that the workers are forked with a connection open

@app.get("/<service>/<text>")
def call(service, text):
    return str(client.call(service, text))
"""


@pytest.mark.parametrize(
    "workers", [["-w", "2"], ["-k", "gthread", "--threads", "4"], ["-k", "gevent"]], ids=" ".join
)
@pytest.mark.transports
def test_a_module_level_client_works_under_gunicorn(site, workers):
    site.boot("lab RQADDR=Q MIN=2")
    site.write("web.py", WEB)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(8) as threads:
        bind = f"fd://{listener.fileno()}"
        env = site.env | {"HOME": str(site.root), "XDG_RUNTIME_DIR": str(site.root)}
        arguments = "-m", "gunicorn", "--preload", "-b", bind, *workers, "web:app"
        gunicorn = site.python(*arguments, pass_fds=[listener.fileno()], env=env)

        def get(path):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=30)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.read().decode()

        try:
            held = threads.submit(get, "/HOLD/open")
            wait_for(site.journal)
            assert list(threads.map(get, [f"/ECHO/{n}" for n in range(200)])) == list(map(str, range(200)))
            assert not held.done()
        finally:
            site.write("open")
            gunicorn.terminate()
        assert int(held.result()) in site.pids()
    assert "Traceback" not in gunicorn.communicate()[1]


def test_the_fixture_gives_a_throwaway_domain_beside_the_real_one(site):
    site.boot("lab RQADDR=Q MIN=2", f'LISTEN "ipc://{site.root}/real.sock"')
    real = site.pids()
    site.write("bad.ubb", '*SERVERS\nlab CLOPT="-- broken=lab.py"')
    site.write(
        "test_app.py",
        f"""
        import poolmgr, pytest

        def test_it_serves(poolmgr_domain):
            domain = poolmgr_domain("app.ubb")
            assert domain.client.call("WHO")["pid"] not in {real}
            domain.client.call("PRINT", "hello")
            assert domain.status()["queues"][0]["done"] == 2
            assert domain.client.call("WHO_BY_FILE")["pid"] not in {real}

        def test_it_explains(poolmgr_domain):
            with pytest.raises(poolmgr.Error, match="the database is down"):
                poolmgr_domain("bad.ubb")
        """,
    )
    before = set(site.processes())
    assert "2 passed" in site.python("-m", "pytest", "-q", "test_app.py").communicate()[0]
    assert set(site.processes()) == before
