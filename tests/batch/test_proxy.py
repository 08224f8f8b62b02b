"""The receiver and the console behind a real nginx that does TLS."""

import os
import re
import ssl

import httpx
import pytest
from support.domains import wait_for
from support.nginx import nginx
from support.ports import free_port

TOKEN = "a-token-for-the-proxy-test"
FORWARDING = "proxy_set_header Host $host; proxy_set_header X-Forwarded-Proto $scheme;"


@pytest.fixture(scope="module")
def new_database():
    return lambda: "sqlite:///batch.db"


@pytest.fixture(scope="module")
def ports(shared):
    """The ports of a receiver and of a console."""
    ports = free_port(), free_port()
    shared.write("batch.yaml", f"report_nodes: {{Web: {{host: 127.0.0.1, port: {ports[0]}, path: reports}}}}")
    shared.env["POOLMGR_CONSOLE_TOKEN"] = TOKEN
    servers = [
        shared.start("receiver", "Web", "--batch", "batch.yaml"),
        shared.start("console", "--batch", "batch.yaml", "--listen", f"127.0.0.1:{ports[1]}"),
    ]
    for server in servers:
        assert server.stdout.readline(), server.communicate()
    yield ports
    for server in servers:
        server.terminate()
        server.communicate()


def browser(pki, port):
    trust = ssl.create_default_context(cafile=pki[0])
    return httpx.Client(
        base_url=f"https://127.0.0.1:{port}", verify=trust, follow_redirects=True, trust_env=False
    )


@pytest.mark.parametrize(
    ("limit", "chunks", "refusals"),
    [("", "", 0), ("", "chunk_threshold: 16M", 2), ("client_max_body_size 300k;", "", 2)],
)
def test_a_large_report_passes_the_limit_on_bodies(
    store, shared, ports, pki, tmp_path, limit, chunks, refusals
):
    content = os.urandom(3 * 2**20 + 1)
    with nginx(tmp_path, pki[1], f"location / {{ proxy_pass http://127.0.0.1:{ports[0]}; {limit} }}") as port:
        node = f"protocol: https, host: 127.0.0.1, port: {port}, ca_file: {pki[0]}, {chunks}"
        store.define(
            f"report_nodes: {{Web: {{{node}}}}}\nprocesses: {{P: {{}}}}\n"
            "agents: {A: {distribution: {node: Web, max_attempts: 1}}}",
            "A",
        )
        run = store.launch("P")
        (run.folder / "é large.bin").write_bytes(content)
        store.finish(run)
        with store.distributing():
            wait_for(lambda: store.scheduler.get(run.instance).distribution.endswith("Posted"))
        request = store.scheduler.get(run.instance)
        assert request.distribution == "Posted", request.reason
        with browser(pki, port) as client:
            assert client.get(request.report + "é large.bin").content == content
    assert (tmp_path / "access.log").read_text().count('" 413 ') == refusals


@pytest.mark.parametrize("headers", ["", "proxy_set_header Host $host;", FORWARDING])
def test_the_receiver_redirects_to_the_proxy(shared, ports, pki, tmp_path, headers):
    shared.write("reports/900/r.txt", "a report")
    location = f"location / {{ proxy_pass http://127.0.0.1:{ports[0]}; proxy_redirect off; {headers} }}"
    with nginx(tmp_path, pki[1], location) as port, browser(pki, port) as client:
        reply = client.get("/psreports/ps/900?x=1")
    assert reply.url == f"https://127.0.0.1:{port}/psreports/ps/900/?x=1" and "r.txt" in reply.text


@pytest.mark.parametrize(
    ("prefix", "headers"),
    [
        ("", ""),
        ("", "proxy_set_header Host $host;"),
        ("", FORWARDING),
        ("/pool-mgr", FORWARDING + "proxy_set_header X-Forwarded-Prefix /pool-mgr;"),
    ],
)
def test_the_console_keeps_its_visitor_and_its_cookie_on_tls(ports, pki, tmp_path, prefix, headers):
    location = (
        f"location {prefix}/ {{ proxy_pass http://127.0.0.1:{ports[1]}/; proxy_redirect off; {headers} }}"
    )
    with nginx(tmp_path, pki[1], location) as port, browser(pki, port) as client:
        origin = f"https://127.0.0.1:{port}"

        def post(path, **fields):
            form = {"Origin": origin, "Sec-Fetch-Site": "same-origin"}
            return client.post(prefix + path, data=fields, headers=form)

        assert f'action="{prefix}/login"' in client.get(f"{prefix}/batch/").text
        page = post("/login", token=TOKEN, next="/batch")
        assert (page.status_code, page.url) == (200, f"{origin}{prefix}/batch/")
        csrf = re.search('name="csrf" value="(.+?)"', page.text)[1]
        change = post("/batch/99/cancel", csrf=csrf)
        assert "there is no request 99" in change.text
        out = post("/logout", csrf=csrf)
        assert (out.status_code, out.url) == (401, f"{origin}{prefix}/")
        cookies = [reply.history[0].headers["Set-Cookie"] for reply in (page, change)]
        if "Proto" in headers:
            cookies.append(client.get(f"{prefix}/?token={TOKEN}").history[0].headers["Set-Cookie"])
    assert all("; Secure" in cookie and "; HttpOnly" in cookie for cookie in cookies)


def test_without_tls_the_cookie_is_not_secure(ports):
    reply = httpx.get(f"http://127.0.0.1:{ports[1]}/?token={TOKEN}", trust_env=False)
    assert "Secure" not in reply.headers["Set-Cookie"]
