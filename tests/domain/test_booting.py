import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.domains import POOLMGR, REPOSITORY, alive, verdict, wait_for
from support.ports import free_port

import poolmgr


def test_a_new_users_first_session(site):
    site.run("init", "new")
    assert "exists already" in site.run("init", "new", status=1).stderr
    assert site.run("check", "new/app.ubb").stderr == ""
    assert "app is ready: 2 servers" in site.run("boot", "new/app.ubb").stdout
    assert site.run("call", "TOUPPER", "hello").stdout == "HELLO\n"
    status = json.loads(site.run("status", "--json").stdout)
    assert (status["domain"], status["address"][:6]) == ("app", "ipc://") and alive(status["pid"])
    expected = {"name": "ORDERS", "depth": 0, "servers": 2, "min": 2, "max": 10, "done": 1}
    assert expected.items() <= status["queues"][0].items()
    assert [(s["name"], s["group"], s["srvid"], s["queue"], s["state"]) for s in status["servers"]] == [
        ("shop", "APP", srvid, "ORDERS", "idle") for srvid in (1, 2)
    ]
    assert "already running" in site.run("boot", "new/app.ubb").stdout
    assert site.pids() == sorted(server["pid"] for server in status["servers"])
    assert site.run("shutdown").stdout == "app has stopped\n"
    assert site.processes() == []
    assert not [path for path in site.root.rglob("*") if path.is_socket()]
    assert "no domain is running" in site.run("shutdown").stdout
    assert "no domain is running" in site.run("status", status=1).stderr


@pytest.mark.parametrize("preload", ["N", "Y"])
def test_a_server_that_cannot_start_shows_its_traceback_and_leaves_nothing(site, preload):
    site.write("bad.py", "import poolmgr\nimport no_such_driver\n")
    site.configure(f"lab\nbad MIN=2 PRELOAD={preload}")
    errors = site.run("boot", "app.ubb", status=1).stderr
    assert 'bad.py", line 2' in errors and "No module named 'no_such_driver'" in errors
    assert "poolmgr/server" not in errors
    assert site.processes() == []
    assert site.journal("stopping") == ["lab"]


@pytest.mark.parametrize(
    ("servers", "resources", "cause"),
    [
        ("lab MIN=5 MAX=3", "", "app.ubb:4:5: error"),
        ("lab", "SECURITY APP_PW", "SECURITY"),
        ("lab", 'STATEDIR "lab.py/logs"', "cannot keep logs"),
        ('lab CLOPT="-s MISSING"', "", "no such service or function"),
        (
            'lab RQADDR=Q CLOPT="-s ECHO"\nlab RQADDR=Q CLOPT="-s WHO"',
            "",
            "only one of them offers ECHO, WHO",
        ),
        ('lab STARTWAIT=2s CLOPT="-- gate=never"', "", "await_file"),
    ],
)
def test_a_boot_that_cannot_work_names_the_cause(site, servers, resources, cause):
    site.configure(servers, resources)
    assert cause in site.run("boot", "app.ubb", status=1).stderr
    assert site.processes() == []


def test_servers_boot_in_sequence_and_stop_in_reverse(site):
    site.configure("""
        lab CLOPT="-s MARK -- tag=last needs=WHO"
        lab SEQUENCE=2 CLOPT="-s WHO -- tag=second needs=ECHO"
        lab SEQUENCE=1 CLOPT="-s ECHO -- tag=first gate=open"
    """)
    boot = site.start("boot", "app.ubb")
    wait_for(lambda: site.journal("starting"))
    assert [server["state"] for server in site.servers()] == ["starting"]
    site.write("open")
    assert boot.wait() == 0
    site.run("shutdown")
    assert site.journal("starting") == site.journal("stopping")[::-1] == ["first", "second", "last"]


def test_of_two_boots_at_once_one_wins(site):
    site.configure("lab MIN=2")
    site.write("link.ubb").unlink()
    (site.folder / "link.ubb").symlink_to("app.ubb")
    boots = [site.start("boot", name) for name in ("app.ubb", "app.ubb", "link.ubb")]
    outputs = [boot.communicate()[0] for boot in boots]
    assert [boot.returncode for boot in boots] == [0, 0, 0]
    assert sum("already running" in output for output in outputs) == 2
    assert len(site.journal("starting")) == 2
    assert site.client().call("ECHO", 1) == 1


def test_two_domains_from_files_of_one_name_run_side_by_side(site):
    site.configure("lab")
    other = shutil.copytree(site.folder, site.root / "other")
    for folder in (site.folder, other):
        site.run("boot", "app.ubb", cwd=folder)
    assert "several domains" in site.run("status", status=1).stderr
    assert json.loads(site.run("call", "WHO", "-c", other / "app.ubb").stdout)["cwd"] == str(other)
    site.run("shutdown", env=site.env | {"POOLMGR_CONFIG": str(other / "app.ubb")})
    assert json.loads(site.run("call", "WHO").stdout)["cwd"] == str(site.folder)


def test_a_domain_is_found_without_its_file(site):
    site.boot("lab")
    site.write("app.ubb", "nonsense")
    assert "already running" in site.run("boot", "app.ubb").stdout
    site.file.unlink()
    assert site.run("shutdown", "-c", "app.ubb").stdout == "app has stopped\n"


@pytest.mark.transports
def test_long_and_odd_paths_work(site):
    site.configure("lab")
    folder = shutil.copytree(site.folder, site.root / ("é [x] " + "d" * 200))
    env = site.env | {"TMPDIR": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    site.run("boot", folder / "app.ubb", env=env)
    assert site.run("call", "ECHO", "far").stdout == "far\n"


@pytest.mark.transports
def test_shutdown_finishes_accepted_work_with_its_nested_calls(site):
    client = site.boot('lab RQADDR=Q CLOPT="-s NEST,MARK"\nlab CLOPT="-s ECHO"')
    nested = client.submit("NEST", ["open", "ECHO", "inner"])
    queued = [client.submit("MARK", number) for number in range(5)]
    client.send("MARK", "sent")
    shutdown = site.start("shutdown")
    wait_for(lambda: site.status()["state"] == "stopping")
    assert verdict(client.call, "ECHO") == ("TPESYSTEM", "not_run")
    site.write("open")
    assert shutdown.wait() == 0
    assert (nested.result(), [each.result() for each in queued]) == ("inner", list(range(5)))
    assert site.journal()[-1] == "sent"
    assert site.processes() == []


@pytest.mark.transports
def test_a_bounded_shutdown_tells_each_caller_the_truth(site):
    client = site.boot("lab")
    (running,), waiting = site.hold(client, "never"), client.submit("MARK", "waiting")
    assert "2 requests had to be ended" in site.run("shutdown", "-w", "0.2").stderr
    assert verdict(running.result) == ("TPESYSTEM", "unknown")
    assert verdict(waiting.result) == ("TPESYSTEM", "not_run")
    assert site.processes() == []


def test_a_server_that_will_not_exit_is_killed_after_stopwait(site):
    site.boot('lab STOPWAIT=300ms CLOPT="-- linger=never"')
    site.run("shutdown")
    assert "STOPWAIT" in site.events("kill")[0]["message"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_foreground_is_a_shutdown(site, number):
    site.configure("lab")
    boot = site.start("boot", "app.ubb", "--foreground", start_new_session=True)
    next(line for line in boot.stdout if "app is ready:" in line)
    client = site.client()
    client.call("PRINT", "said aloud")
    (running,) = site.hold(client, "open")
    os.killpg(boot.pid, number)
    wait_for(lambda: site.status()["state"] == "stopping")
    site.write("open")
    assert "said aloud" in boot.stdout.read() and boot.wait() == 0
    assert running.result() and site.processes() == []


@pytest.mark.parametrize("preload", ["N", "Y"])
def test_ctrl_c_during_a_boot_leaves_nothing(site, preload):
    site.write("slow.py", "import pathlib, time\npathlib.Path('begun').touch()\ntime.sleep(600)")
    site.configure(f"slow PRELOAD={preload}")
    boot = site.start("boot", "app.ubb")
    wait_for((site.folder / "begun").exists)
    boot.send_signal(signal.SIGINT)
    assert boot.wait(20) == 1 and site.processes() == []


@pytest.mark.transports
def test_a_call_to_a_stopped_domain_fails_and_never_runs_later(site, monkeypatch):
    by_address = site.boot("lab")
    by_address.call("ECHO")
    site.run("shutdown")
    with monkeypatch.context() as patch:
        patch.setenv("POOLMGR_RUNTIME_DIR", str(site.root))
        by_file = site.client(site.file)
        for client in (by_address, by_file):
            assert verdict(client.call, "MARK", "abandoned") == ("TPESYSTEM", "not_run")
        site.run("boot", "app.ubb")
        assert [client.call("MARK", "later") for client in (by_address, by_file)] == site.journal()


def test_listen_adds_fixed_addresses_and_takes_none_that_is_in_use(site):
    tcp, ipc = f"tcp://127.0.0.1:{free_port()}", f"ipc://{site.root}/shop.sock"
    site.boot("lab", f'LISTEN "{tcp}", "{ipc}"')
    assert [site.client(address).call("ECHO", 1, timeout=20) for address in (tcp, ipc)] == [1, 1]
    for address, cause in ((tcp, "in use"), (ipc, "in use"), (f"ipc://{site.file}", "exists")):
        site.write("other.ubb", f'*RESOURCES\nLISTEN "{address}"\n*SERVERS\nlab')
        assert cause in site.run("boot", "other.ubb", status=1).stderr
    assert site.client(ipc).call("ECHO", 2) == 2
    site.run("shutdown")
    assert site.file.exists() and not Path(site.root, "shop.sock").exists()


def test_the_papers_example_boots(site):
    folder = shutil.copytree(REPOSITORY / "configs/paper", site.root / "paper")
    assert site.run("boot", folder / "paper.ubb").stderr == ""
    queue = site.queue("QUEUE1")
    assert (queue["servers"], queue["max"], queue["spawn"]["high"], queue["spawn"]["create"]) == (
        2,
        10,
        5,
        10,
    )
    assert "0.01 s" in site.run("call", "WORK", "0.01").stdout


def test_the_shop_example_works(site):
    folder = shutil.copytree(REPOSITORY / "configs/shop", site.root / "shop")
    assert site.run("boot", folder / "shop.ubb").stderr == ""
    client = site.client()
    assert client.call("ORDER", {"item": "tea", "count": 2}) == {
        "item": "tea",
        "count": 2,
        "total": "7.00 EUR",
    }
    with pytest.raises(poolmgr.CallError) as refusal:
        client.call("ORDER", {"item": "gold", "count": 1})
    assert refusal.value.data == {"why": "we do not sell gold"}
    wait_for(lambda: "sold 2 tea" in site.run("logs", "audit").stdout)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_when_installed_elsewhere(site, source):
    """Only poolmgr itself is installed anew: its dependencies are this interpreter's."""
    copy, target = site.root / "source", site.root / "installed"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    if source == "git":
        script = (
            "git init -q . && git add . && git -c user.name=test -c user.email=test@invalid commit -qm all"
        )
        subprocess.run(["sh", "-c", script], cwd=copy, check=True)
        package = f"git+file://{copy}"
    else:
        assert site.python("-m", "hatchling", "build", "-t", "wheel", cwd=copy).wait() == 0
        (package,) = copy.glob("dist/*.whl")
    pip = site.python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "-t", target, package
    )
    assert pip.wait() == 0, pip.communicate()
    shutil.rmtree(copy)
    env = site.env | {"PYTHONPATH": str(target)}
    assert (
        site.python("-c", "import poolmgr; print(poolmgr.__file__)", env=env)
        .stdout.read()
        .startswith(str(target))
    )
    endings = {
        "pool": "grew to 6 servers and shrank to 2; 240 of 240",
        "ledger": "118 journals were posted. 2 did not",
    }
    for demo in endings if source == "wheel" else ["pool"]:
        output, errors = site.start("demo", demo, program=[target / "bin/poolmgr"], env=env).communicate()
        assert endings[demo] in output, errors
    assert site.processes() == []


def test_as_pid_1_it_serves_and_stops_on_sigterm(site):
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a pid namespace")
    site.configure("lab")
    outer = site.start("boot", "--foreground", "app.ubb", program=[*container, *POOLMGR])
    wait_for(lambda: site.status()["state"] == "running")
    assert site.client().call("WHO")["pid"] < 100
    psutil.Process(outer.pid).children()[0].terminate()
    assert outer.wait(30) == 0 and site.journal("stopping") == ["lab"]
