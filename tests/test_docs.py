"""The manual's examples run as they are printed, and its links lead somewhere."""

import contextlib
import re
import shlex
import sqlite3

import pytest
from support.domains import REPOSITORY, wait_for

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language=None):
    found = BLOCK.findall((REPOSITORY / page).read_text())
    return [text for kind, text in found if language in (None, kind)]


def write_examples(site, page):
    """An example whose first line is `# NAME` is the file of that name."""
    for text in blocks(page):
        if name := re.match(r"# (\w+\.(?:py|ubb))\n", text):
            site.write(name[1], text)


def succeed(site, *arguments):
    process = site.python(*arguments)
    output, errors = process.communicate()
    assert process.returncode == 0, output + errors
    return output


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def follow(site, session, flags=0):
    steps = re.findall(r"^\$ poolmgr (.*)\n([^$]*)", session, re.MULTILINE)
    assert len(steps) >= 3
    for command, shown in steps:
        printed = site.run(*shlex.split(command)).stdout
        pattern = re.escape(shown).replace(re.escape("..."), ".*")
        assert re.fullmatch(pattern, printed, flags), printed


def test_the_readme_session(site):
    write_examples(site, "README.md")
    follow(site, blocks("README.md", "console")[0])


def test_the_tutorial(site):
    boot, grow, change = blocks("docs/tutorial.md", "console")
    follow(site, boot + grow, re.DOTALL)
    with (site.folder / "shop.py").open("a") as file:
        file.write(blocks("docs/tutorial.md", "python")[0])
    follow(site, change, re.DOTALL)


def test_from_nothing_to_a_nightly_job(site):
    first, second = blocks("docs/batch.md", "console")
    follow(site, first)
    with (site.folder / "batch.yaml").open("a") as file:
        file.write(blocks("docs/batch.md", "yaml")[0])
    follow(site, second)
    write_examples(site, "docs/batch.md")
    succeed(site, "submit.py")


def test_the_parallel_example(site):
    site.run("init", "--batch")
    write_examples(site, "docs/parallel.md")
    site.write("batch.yaml", blocks("docs/parallel.md", "yaml")[0])
    with contextlib.closing(sqlite3.connect(site.folder / "payroll.db")) as payroll:
        payroll.executescript(blocks("docs/parallel.md", "sql")[0])
        with payroll:
            payroll.executemany("INSERT INTO staff VALUES (?, 100, 0, 0)", [(key,) for key in range(50)])
        follow(site, blocks("docs/parallel.md", "console")[0])
        assert payroll.execute("SELECT DISTINCT salary, process_instance FROM staff").fetchall() == [(110, 0)]


@pytest.fixture(scope="module")
def shop(shared):
    write_examples(shared, "docs/python.md")
    assert shared.run("boot", "app.ubb").stderr == ""
    return shared


@pytest.mark.parametrize("script", ["client.py", "async_client.py", "by_function.py", "errors.py"])
def test_a_client_example(shop, script):
    succeed(shop, script)


def test_the_stream_example(site):
    write_examples(site, "docs/streams.md")
    site.run("boot", "app.ubb")
    assert succeed(site, "reader.py") == "one\nat\na\ntime\n"


def test_the_message_examples(site):
    write_examples(site, "docs/messages.md")
    assert site.run("boot", "app.ubb").stderr == ""
    succeed(site, "sender.py")
    succeed(site, "listener.py")
    wait_for(lambda: "attempt 1: mail about order 19" in site.run("logs", "mailer").stdout)


def test_the_web_example(shop):
    request = "import web; print(web.app.test_client().get('/price/tea').json)"
    assert succeed(shop, "-c", request) == "{'price': 3}\n"


def test_the_fixture_example(shop):
    assert "1 passed" in succeed(shop, "-m", "pytest", "-q", "test_shop.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_files_that_the_architecture_page_names_exist():
    files = [
        str(file) for folder in ("poolmgr", "ubb", "tests") for file in (REPOSITORY / folder).rglob("*.py")
    ]
    named = re.findall(r"`([\w/]+\.py)`", (REPOSITORY / "docs/architecture.md").read_text())
    assert named and [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
