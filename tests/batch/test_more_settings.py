"""The settings of autopilots, temporary tables, reports, notices and daemons."""

import re

import pytest
from support.domains import REPOSITORY

from poolmgr.batch.definitions.loading import from_ubb
from poolmgr.batch.definitions.loading import load as batch_file

APP = "application_database: sqlite:///app.db\n"
COUNTED = 'processes: {P: {command: ls, count: "a:b"}}\n'
SAM = "users: {sam: {webhook: {env: HOOK}}}\n"
NODE = "report_nodes: {N: {host: h}}\n"
GROUP = 'daemon_programs: {D: {run: "a:b"}}\ndaemon_groups: {G: all}\n'


def row(text, schedule=""):
    return COUNTED + f"autopilots: {{GL: {{{schedule}rows: {{r: {{process: P, run_control: rc, {text}}}}}}}}}"


def tables(text):
    return APP + f'processes: {{P: {{run: "a:b", {text}}}}}\n'


def node(text):
    return f"report_nodes: {{N: {{{text}}}}}"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "batch.yaml").write_text(text)
        return batch_file.load(tmp_path / "batch.yaml", programs=False)

    return load


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (row("min_wait: 5m", "every: 10m, "), "recurs every 10m at best"),
        (
            row("min_wait: 5m") + "\nrecurrences: {R: {process: GL, cron: '0 * * * *'}}",
            "recurs every 1h at best",
        ),
        (row("min_wait: 2h, max_wait: 1h"), "is above max_wait"),
        (row("min_count: 9, max_count: 8"), "is above max_count"),
        (row("").replace(', count: "a:b"', ""), "has no `count`"),
        (row("").replace("run_control: rc, ", ""), "needs `run_control`"),
        (row("").replace("GL", "P"), "also the name"),
        ("processes: {P: {command: ls, count: {sql: SELECT 1}}}", "needs the application's database"),
        (tables("temp_tables: T").replace(APP, ""), "needs the application's database"),
        (APP.replace("app.db", "batch.db"), "name another file"),
        (tables("temp_tables: T1"), "ending in no digit"),
        (tables("instances: 2"), "needs `temp_tables`"),
        (tables("temp_tables: T, instances: 100"), "the most is 99"),
        (
            tables('temp_tables: T, instances: 50}, Q: {run: "a:b", temp_tables: t, instances: 48')
            + "online_instances: 2",
            "100 copies",
        ),
        (tables("partitions: 0"), "the least is 1"),
        (tables("temp_tables: T").replace('run: "a:b"', "command: ls"), "only for a Python process"),
        (node("protocol: directory, path: x, user: u, password: {env: P}"), "`user` is not for directory"),
        (node("protocol: ftp, host: h, site: ps"), "set `protocol` to http or https"),
        (node("protocol: directory"), "needs `path`"),
        (node("protocol: xcopy, path: x"), "is not one of"),
        (node("host: 'h:8080'"), "`port` is apart"),
        (node("host: h, user: u"), "needs `password`"),
        (node("host: h, chunk_size: 8 bits"), "is not a size"),
        (NODE + "agents: {A: {distribution: M}}", "there is no report node M"),
        (NODE + "agents: {A: {distribution: {node: N, max_attempts: 0}}}", "the least is 1"),
        ("users: {sam: {email: sam@example.com}}", "no server to send mail through"),
        ("mail: {from: a@b}\nusers: {sam: {email: 'a@b, c@d'}}", "is not one mail address"),
        ("users: {sam: {}}", "needs `email` or `webhook`"),
        (SAM + "roles: {ops: [sam, sma]}", "did you mean sam"),
        (SAM + "agents: {A: {notify: {user: sam, on: success}}}", "is not one of error, started"),
        (SAM + "agents: {A: {notify: sam}}", "key: value"),
        (COUNTED + "daemon_groups: {G: [P]}", "is not a daemon program"),
        ("daemon_programs: {D: {watch: '*.csv'}}", "needs `submit`"),
        (GROUP + "agents: {A: {daemon: H}}", "there is no daemon group H"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    definitions, diagnostics = load(text)
    assert definitions is None and words in "\n".join(found.render() for found in diagnostics)


@pytest.mark.parametrize(
    "text",
    [
        node("host: h, user: u, password: hunter2"),
        "report_nodes:\n  N:\n    host: h\n    user: u\n    password: 'hunter2'\n",
        "report_nodes:\n  N:\n    host: h\n    user: u\n    password:\n      hunter2\n",
        node("host: h, user: u, password: {hunter2}"),
        node("host: h, url: 'https://u:hunter2@h/'"),
        "mail: {from: a@b, user: u, password: hunter2}",
        node("host: 'u:hunter2@h'"),
        "users: {sam: {webhook: 'https://chat/hunter2', mail: x}}",
    ],
)
def test_a_secret_in_the_file_is_never_shown(load, text):
    definitions, diagnostics = load(text)
    assert definitions is None and "hunter2" not in "\n".join(found.render() for found in diagnostics)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("host: web", "http://web:80/psreports/ps/7/"),
        ("host: web, protocol: HTTPS, site: fin", "https://web:443/psreports/fin/7/"),
        ("host: '::1', protocol: https, port: 80", "https://[::1]:80/psreports/ps/7/"),
        ("host: files, protocol: ftp, path: /home/ps", "ftp://files:21/home/ps/7/"),
        ("protocol: directory, path: /srv, url: 'https://web/r/'", "https://web/r/7/"),
    ],
)
def test_the_viewing_address_follows_the_protocol_unless_it_is_given(load, text, address):
    assert load(node(text))[0].report_nodes["N"].address_of(7) == address


def test_a_sleep_without_a_unit_gets_a_warning(load):
    definitions, (warning,) = load(GROUP + "agents: {A: {daemon: {group: G, sleep: 5}}}")
    assert definitions.agents["A"].daemon.sleep == 5 and "5m for minutes" in warning.fix


@pytest.mark.parametrize("page", ["autopilot", "parallel", "reports", "notices", "daemons"])
def test_the_example_of_each_page_is_good(load, page):
    (text,) = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(), re.DOTALL)
    assert load(text)[1] == ()


def test_an_agent_that_lacks_its_distributor_or_its_daemon_gets_a_warning(load, tmp_path):
    load(NODE + GROUP + "agents: {A: {distribution: N, daemon: G}}")
    servers = "".join(f'"poolmgr.batch.{name}" CLOPT="-A -- -S A"\n' for name in ("agent", "runner"))
    (tmp_path / "app.ubb").write_text(f"*SERVERS\n{servers}")
    fixes = [found.fix for found in from_ubb.load(str(tmp_path / "app.ubb")).diagnostics]
    assert sorted(fixes) == [
        f'add "poolmgr.batch.{name}" with the same -C and -S' for name in ("daemon", "distributor")
    ]
