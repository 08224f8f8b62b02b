"""Posting reports, to a folder, to real FTP servers and to the real receiver."""

import contextlib
import hashlib
import os
import re
import select
import shutil
import socket
import ssl
import threading
from pathlib import Path

import httpx
import pytest
from support import batch_domain as support
from support.batch_domain import BatchDomain
from support.domains import DomainFolder, kill, wait_for
from support.ports import free_port

from poolmgr.batch import Status
from poolmgr.batch.delivery import transfer
from poolmgr.batch.delivery.transfer import digest_of

KINDS = ["directory", "ftp", "ftps", "http", "https"]
LOGIN = "host: 127.0.0.1, user: batch, password: {env: NODE_PASSWORD}"


class Nodes:
    """One of each kind, each with a folder of its name."""

    def __init__(self, site, pki):
        self.site, self.root, self.ca = site, site.folder, pki[0]
        self.ports = {kind: free_port() for kind in KINDS[1:]}
        tls = f"ca_file: {pki[0]}"
        own = {
            "ftp": "",
            "ftps": tls,
            "http": "viewer_user: viewer, viewer_password: {env: NODE_PASSWORD}, "
            "chunk_threshold: 2K, chunk_size: 1K",
            "https": f"{tls}, certificate: {pki[1]}, key: {pki[1]}",
        }
        self.text = f"report_nodes:\n  directory: {{protocol: directory, path: {self.root}/directory}}\n"
        for kind, port in self.ports.items():
            path = kind if kind.startswith("ftp") else self.root / kind
            self.text += f"  {kind}: {{protocol: {kind}, {LOGIN}, port: {port}, path: {path}, {own[kind]}}}\n"
        site.write("nodes.yaml", self.text)
        site.env["NODE_PASSWORD"] = "open-sesame"
        for kind in KINDS:
            (self.root / kind).mkdir()
        ftpd = Path(support.__file__).with_name("ftpd.py")
        self.servers = {
            "ftp": site.python("-P", ftpd, self.root, self.ports["ftp"]),
            "ftps": site.python("-P", ftpd, self.root, self.ports["ftps"], pki[1]),
            **{kind: site.start("receiver", kind, "--batch", "nodes.yaml") for kind in ("http", "https")},
        }
        for server in self.servers.values():
            assert server.stdout.readline(), server.communicate()

    def client(self, kind="https", password="open-sesame"):
        trust = ssl.create_default_context(cafile=self.ca)
        return httpx.Client(
            base_url=f"{kind}://127.0.0.1:{self.ports[kind]}", verify=trust, auth=("batch", password)
        )

    def files(self, kind, instance):
        folder = self.root / kind / str(instance)
        return {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }


@pytest.fixture(scope="module")
def _nodes(pki):
    with contextlib.closing(DomainFolder()) as site:
        nodes = Nodes(site, pki)
        yield nodes
        for server in nodes.servers.values():
            server.terminate()
        assert [nodes.servers[kind].communicate()[0] for kind in ("http", "https")] == [""] * 2


@pytest.fixture
def nodes(_nodes, monkeypatch):
    monkeypatch.setenv("NODE_PASSWORD", "open-sesame")
    yield _nodes
    for folder in _nodes.root.glob("*/[0-9]*"):
        shutil.rmtree(folder)


def use(store, nodes, kind, settings="", old="", new=""):
    text = (
        nodes.text.replace(old, new)
        + "processes: {P: {}, LOCAL: {output_type: file}}\njobs: {J: {items: P}}\nkeep: 1h\n"
    )
    store.define(text + f"agents: {{A: {{distribution: {{node: {kind}, {settings}}}}}}}", "A")


def write(store, files, name="P"):
    run = store.launch(name)
    for path, content in files.items():
        (run.folder / path).parent.mkdir(exist_ok=True)
        (run.folder / path).write_bytes(content)
    store.scheduler.output(run.instance).write_text("printed")
    return run


def reach(store, instance, distribution):
    wait_for(lambda: store.scheduler.get(instance).distribution == distribution)
    return store.scheduler.get(instance)


@pytest.mark.parametrize("kind", KINDS)
def test_reports_arrive_whole_under_their_own_names(store, nodes, kind):
    use(store, nodes, kind)
    files = {"a b?#%é;.csv": os.urandom(5000), "deep/empty": b"", "<b>.html": b"<script>"}
    request = store.finish(write(store, files | {".hidden": b"x"}))
    assert (request.distribution, request.reason) == (
        "Generated",
        "a distributor of A has yet to look for reports",
    )
    with store.distributing():
        request = reach(store, request.instance, "Posted")
    assert nodes.files(kind, request.instance) == files
    if kind.startswith("http"):
        assert request.report == f"{kind}://127.0.0.1:{nodes.ports[kind]}/psreports/ps/{request.instance}/"
        with nodes.client(kind) as client:
            client.auth = "viewer" if kind == "http" else "batch", "open-sesame"
            page = client.get(request.report).text
            replies = [client.get(request.report + link[2:]) for link in re.findall('href="(.*?)"', page)]
        assert sorted(reply.content for reply in replies) == sorted(files.values()) and "<b>" not in page
        assert all("sandbox" in reply.headers["Content-Security-Policy"] for reply in replies)


@pytest.mark.parametrize(
    ("name", "switch", "arrive"),
    [("P", "no", {"r"}), ("P", "yes", {"r", "log"}), ("LOCAL", "yes", {"log"}), ("LOCAL", "no", set())],
)
def test_the_log_goes_only_if_system_files_do_and_a_local_report_never(store, nodes, name, switch, arrive):
    use(store, nodes, "directory", f"system_files: {switch}")
    instance = store.finish(write(store, {"r": b"1"}, name), Status.ERROR).instance
    with store.distributing():
        reach(store, instance, "Posted" if arrive else None)
    assert {path.rpartition(".")[2] for path in nodes.files("directory", instance)} == arrive


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("directory", "/directory", "/unmounted", "there is no folder"),
        ("ftp", "user: batch", "user: nobody", "530"),
        ("ftps", "ca_file", "description", "CERTIFICATE_VERIFY_FAILED"),
        ("http", "user: batch", "user: nobody", "401"),
        ("http", "NODE_PASSWORD", "UNSET", "the variable UNSET is not set"),
        ("https", "ca_file", "description", "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_after_its_attempts_it_is_not_posted_and_a_resend_needs_no_rerun(
    store, nodes, capsys, kind, old, new, cause
):
    use(store, nodes, kind, "max_attempts: 2, interval: 0", old, new)
    instance = store.finish(write(store, {"r": b"1"})).instance
    with store.distributing():
        request = reach(store, instance, "Not Posted")
    printed = capsys.readouterr().out
    assert (
        request.status == "Success" and cause in request.reason and "job resend" in store.say("job", "list")
    )
    assert printed.count(cause) == 2 and "sesame" not in printed
    store.ahead = 7200
    assert store.cycle().purged == []
    store.ahead = 0
    use(store, nodes, kind)
    store.say("job", "resend", instance)
    with store.distributing():
        assert reach(store, instance, "Posted").attempt == 1
    assert "nothing that is Not Posted" in store.say("job", "resend", instance, status=1)
    store.ahead = 7300
    assert store.started() == [] and store.scheduler.requests() == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_request_replaces_its_own_report_and_never_another_run_s(store, nodes, kind):
    use(store, nodes, kind)
    own, late = write(store, {"r": b"first"}), write(store, {"r": b"mine"})
    (nodes.root / f"{kind}/{late.instance}").mkdir()
    (nodes.root / f"{kind}/{late.instance}/r").write_bytes(b"theirs")
    with store.distributing():
        address = reach(store, store.finish(late).instance, "Posted").report
        reach(store, store.finish(own, Status.ERROR).instance, "Posted")
        store.scheduler.restart(own.instance)
        assert store.started() == [own.instance]
        (again := store.begin(own.instance)).folder.joinpath("r").write_bytes(b"second")
        store.finish(again)
        reach(store, own.instance, "Posted")
    assert nodes.files(kind, own.instance) == {"r": b"second"}
    subfolder = address.split("/")[-2]
    assert nodes.files(kind, late.instance) == {"r": b"theirs", f"{subfolder}/r": b"mine"}
    if kind == "https":
        with nodes.client(kind) as client:
            assert 'href="./r"' in client.get(address).text and client.get(f"{address}r").content == b"mine"


def test_the_interval_passes_between_attempts(store, nodes, capsys):
    use(store, nodes, "directory", "interval: 1h", "/directory", "/unmounted")
    first, second = write(store, {"r": b"1"}), write(store, {})
    with store.distributing():
        store.finish(first)
        wait_for(lambda: "trying again at" in store.reason(first.instance))
        reach(store, store.finish(second).instance, None)
    assert capsys.readouterr().out.endswith(
        "attempt 1: cannot post to directory: there is no folder "
        f"{nodes.root}/unmounted; create it; trying again in 3600 s\n"
    )


def test_a_stuck_or_unreadable_report_holds_up_none_of_the_rest(store, nodes):
    use(store, nodes, "directory", "max_attempts: 1")
    stuck, unreadable = write(store, {"r": b"1"}), write(store, {})
    os.mkfifo(unreadable.folder / "pipe")
    (nodes.root / f"directory/{stuck.instance}").mkdir(exist_ok=True)
    os.mkfifo(trap := nodes.root / f"directory/{stuck.instance}/.{digest_of(stuck.folder / 'r')}.part")
    first = [store.finish(run).instance for run in (stuck, unreadable)]
    rest = [store.finish(write(store, {"r": b"2"})).instance for _ in range(10)]
    with store.distributing():
        assert all(reach(store, instance, "Posted") for instance in rest)
        assert "not an ordinary file" in reach(store, first[1], "Not Posted").reason
        assert store.scheduler.get(first[0]).distribution == "Posting"
    assert store.scheduler.get(first[0]).distribution == "Generated"
    trap.read_bytes()
    trap.unlink()


@pytest.mark.parametrize(("size", "posts"), [(2048, [2048]), (2049, [1024, 1024, 1])])
def test_a_file_above_the_threshold_goes_in_chunks(store, nodes, monkeypatch, size, posts):
    use(store, nodes, "http")
    sizes, post = [], transfer._post
    monkeypatch.setattr(transfer, "_post", lambda *args: sizes.append(args[3] - args[2]) or post(*args))
    with store.distributing():
        reach(store, store.finish(write(store, {"r": os.urandom(size)})).instance, "Posted")
    assert sizes == [0, *posts]


def relay(listener, port, allowances, carried):
    """Passes one connection after another on to the port, and cuts each off after so many bytes."""
    for allowance in allowances:
        near = listener.accept()[0]
        with near, socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
            carried.append(0)
            while carried[-1] < allowance:
                (source, *_), _, _ = select.select([near, far], [], [], 30)
                if not (data := source.recv(2**16)):
                    break
                (far if source is near else near).sendall(data)
                carried[-1] += len(data)


def test_an_interrupted_upload_resumes_and_is_not_seen_until_it_is_whole(store, nodes):
    content, carried = os.urandom(6 * 2**20), []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        use(
            store,
            nodes,
            "https",
            "max_attempts: 1",
            str(nodes.ports["https"]),
            str(listener.getsockname()[1]),
        )
        thread = threading.Thread(
            target=relay, args=(listener, nodes.ports["https"], [4 * 2**20, 2**30], carried)
        )
        thread.start()
        instance = store.finish(write(store, {"big": content})).instance
        with store.distributing():
            reach(store, instance, "Not Posted")
            assert "big" not in nodes.files("https", instance)
            store.scheduler.resend(instance)
            reach(store, instance, "Posted")
        thread.join()
    assert nodes.files("https", instance)["big"] == content and carried[1] < 3 * 2**20


def upload(client, path, content, offset=0, whole=None, **headers):
    whole = content if whole is None else whole
    facts = {
        "Upload-Offset": offset,
        "Upload-Length": len(whole),
        "Upload-SHA256": hashlib.sha256(whole).hexdigest(),
    }
    return client.post(
        f"/SchedulerTransfer/{path}",
        content=content,
        headers={key: str(it) for key, it in (facts | headers).items()},
    )


def test_the_receiver_checks_the_hash_and_takes_a_repeat_in_its_stride(nodes):
    with nodes.client() as client:
        assert upload(client, "ps/900/r", b"abXd", whole=b"abcd").status_code == 422
        assert upload(client, "ps/900/r", b"abcde", whole=b"abcd").status_code == 422
        replies = [
            upload(client, "ps/900/r", part, at, b"abcd") for part, at in [(b"ab", 0)] * 2 + [(b"cd", 2)] * 2
        ]
        assert [reply.status_code for reply in replies] == [202, 202, 201, 201]
        assert upload(client, "ps/900/s", b"", **{"Upload-Length": 10**17}).status_code == 413
        assert upload(client, "ps/900/s", b"", **{"Upload-Offset": -1}).status_code == 400
    assert nodes.files("https", 900) == {"r": b"abcd"}


def test_the_receiver_keeps_every_name_inside_its_folder_and_wants_its_password(nodes):
    (nodes.root / "https/901").mkdir()
    (nodes.root / "https/901/out").symlink_to(nodes.root)
    with nodes.client() as client, nodes.client(password="guess") as stranger:
        for name in (
            "%2e%2e/%2e%2e/nodes.yaml",
            "..%2f..%2fnodes.yaml",
            "out/nodes.yaml",
            ".x",
            "a%00",
            "a%5cb",
            "n" * 300,
        ):
            assert upload(client, f"ps/901/{name}", b"x").status_code == 404, name
            assert client.get(f"/psreports/ps/901/{name}").status_code == 404, name
        assert upload(client, "other/901/r", b"x").status_code == 404
        assert (
            upload(stranger, "ps/901/r", b"x").status_code
            == stranger.get("/psreports/ps/900/").status_code
            == 401
        )
    assert (nodes.root / "nodes.yaml").read_text() == nodes.text


def test_a_silent_client_holds_up_no_other_and_a_viewer_cannot_post(nodes):
    with socket.create_connection(("127.0.0.1", nodes.ports["https"])), nodes.client() as client:
        assert upload(client, "ps/902/r", b"x").status_code == 201
    with nodes.client("http") as client:
        client.auth = "viewer", "open-sesame"
        assert (
            upload(client, "ps/902/r", b"x").status_code,
            client.get("/psreports/ps/902/").status_code,
        ) == (401, 404)
        assert client.get("/psreports/ps/902/r", headers={"Padding": "x" * 2**16}).status_code == 413


def test_a_resend_says_so_if_the_files_have_gone(store, nodes):
    use(store, nodes, "directory", "max_attempts: 1", "/directory", "/unmounted")
    folder = (run := write(store, {"r": b"1"})).folder
    with store.distributing():
        reach(store, store.finish(run).instance, "Not Posted")
        shutil.rmtree(folder)
        store.scheduler.resend(run.instance)
        assert "no longer in" in reach(store, run.instance, "Not Posted").reason


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize(
    "megabytes", [80, pytest.param(500, marks=[pytest.mark.soak, pytest.mark.timeout(900)])]
)
def test_a_large_report_streams_through_each_kind_of_node(site, nodes, megabytes):
    site.env["NODE_PASSWORD"] = "open-sesame"
    text = nodes.text.replace(", chunk_threshold: 2K, chunk_size: 1K", ", chunk_threshold: 1G")
    domain = BatchDomain(
        site,
        text + 'processes: {P: {run: "sample_processes:report"}}\nagents: {A: {distribution: directory}}',
    )
    domain.boot(also=["distributor"], pool="MIN=1 MAX=1")
    (distributor,) = site.pids(name="poolmgr.batch.distributor")
    pids = [distributor, nodes.servers["http"].pid, nodes.servers["https"].pid]
    before = list(map(peak_megabytes, pids))
    for earlier, kind in zip(["directory", *KINDS], KINDS, strict=False):
        if kind != earlier:
            site.edit("batch.yaml", f"distribution: {earlier}", f"distribution: {kind}")
            domain.say("reload", "-c", site.file)
        instance = domain.scheduler.wait(domain.scheduler.submit("P", {"megabytes": megabytes}), 60).instance
        wait_for(lambda: domain.scheduler.get(instance).distribution == "Posted", 120)  # noqa: B023
        local, posted = (
            domain.scheduler.output(instance).with_suffix("") / "report.bin",
            nodes.root / f"{kind}/{instance}/report.bin",
        )
        assert digest_of(local) == digest_of(posted) and posted.stat().st_size == megabytes * 2**20
        local.unlink()
        posted.unlink()
    growth = [round(peak_megabytes(pid) - start, 1) for pid, start in zip(pids, before, strict=True)]
    print(f"\n{megabytes} MB: the distributor and the two receivers grew by {growth} MB")
    assert max(growth) < 50
    domain.scheduler.close()


def test_a_transfer_outlives_its_distributor(site, nodes):
    site.env["NODE_PASSWORD"] = "open-sesame"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        text = nodes.text.replace(str(nodes.ports["http"]), str(listener.getsockname()[1]))
        text += "processes: {P: {command: [sh, -c, 'printf 1 > $POOLMGR_FOLDER/r']}}\n"
        domain = BatchDomain(site, text + "agents: {A: {distribution: {node: http, interval: 0}}}")
        instance = domain.boot(also=["distributor"], pool="MIN=1 MAX=1").scheduler.submit("P")
        with listener.accept()[0]:
            kill(*site.pids(name="poolmgr.batch.distributor"))
        relay(listener, nodes.ports["http"], [2**30], [])
    wait_for(lambda: domain.scheduler.get(instance).distribution == "Posted")
    assert nodes.files("http", instance) == {"r": b"1"}
    domain.scheduler.close()
