"""This version together with the released one, whose real code these tests run."""

import json

import pytest
from support.versions import unpack_release

pytestmark = pytest.mark.transports

CLIENT = """
    import asyncio, json, os, poolmgr

    async def echo():
        async with poolmgr.AsyncClient() as client:
            return await client.call("ECHO", "async")

    with poolmgr.Client() as client:
        pending = [client.submit("ECHO", number) for number in range(200)]
        client.send("MARK", "sent")
        found = [sum(it.result() for it in pending), len(client.call("ECHO", b"x" * 100_000))]
        found.append(asyncio.run(echo()))
        try:
            client.call("MISSING")
        except poolmgr.CallError as error:
            found += [error.code, error.outcome]
    print(json.dumps([os.path.dirname(poolmgr.__path__[0]), found]))
"""
EXPECTED = [19900, 100_000, "async", "TPENOENT", "not_run"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


def run_client(site, env):
    output, errors = site.python(site.write("client.py", CLIENT), env=env).communicate(timeout=60)
    assert output, errors
    return json.loads(output)


def test_a_released_client_and_released_commands_work_with_this_domain(site, release):
    site.boot("lab MIN=2")
    assert run_client(site, site.env | release) == [release["PYTHONPATH"], EXPECTED]
    assert "app is running" in site.run("status", env=site.env | release).stdout
    site.run("shutdown", env=site.env | release)
    assert site.journal() == ["sent"] and site.processes() == []


def test_this_client_and_these_commands_work_with_a_released_domain(site, release):
    site.configure("lab RQADDR=Q MIN=2")
    site.write(
        "lab.py", "import poolmgr\nfor name in 'ECHO', 'MARK':\n    poolmgr.service(name)(lambda it: it)"
    )
    site.run("boot", "app.ubb", env=site.env | release)
    folder, found = run_client(site, site.env)
    assert found == EXPECTED and folder != release["PYTHONPATH"]
    assert (
        "runs poolmgr 0.1.0, but" in (status := site.run("status").stdout)
        and "shut it down and boot" in status
    )
    assert f"run `poolmgr shutdown -c {site.file}`, and then" in site.run("upgrade", status=1).stderr
    assert site.queue()["done"] == 203
    site.run("shutdown")
    assert site.processes() == []
