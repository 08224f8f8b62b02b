"""What `check` says of PYTHON, EACH, CONCURRENCY and a src/ layout."""

import tomllib
from pathlib import Path

import pytest
from support.domains import REPOSITORY
from support.virtualenvs import make_virtualenv

from poolmgr.batch.definitions.loading.from_ubb import load
from poolmgr.config import interpreter
from poolmgr.config.differences import differences
from poolmgr.config.settings import Each
from poolmgr.config.unload import unload_file


@pytest.fixture(autouse=True)
def appdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("shop.py")


def write(name, text="", mode=0o644):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(mode)


def check(text, **options):
    write("app.ubb", "*SERVERS\n" + text)
    return load("app.ubb", **options)


def only_finding(text):
    (found,) = check(text).diagnostics
    return f"{found.severity}: {found.message}; {found.fix}"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('shop PYTHON="absent/python"', "absent/python does not exist"),
        ('shop PYTHON="ml"', 'write PYTHON="ml/bin/python"'),
        ('shop PYTHON="shop.py"', "is not executable"),
        ('shop PYTHON="ml/broken"', "does not run as Python (no such version)"),
        ('shop PYTHON="ml/empty"', "cannot be run"),
        ('shop EACH="0,1"', "does not start with a variable's name"),
        ('shop EACH="GPU=0,,1"', "empty value"),
        ('shop EACH="GPU=0,0"', "a value twice"),
        ('shop EACH="APPDIR=a"', "error: EACH cannot set APPDIR"),
        ('shop EACH="GPU=0,1"', "warning: EACH has 2 values of GPU, but MAX is 1"),
        ("shop CONCURRENCY=9 CONV=Y", "error: CONCURRENCY cannot be used with CONV=Y"),
        ("shop CONCURRENCY=9 MAXDISPATCHTHREADS=10", "warning: MAXDISPATCHTHREADS=10 is never reached"),
        ("web COMMAND=sleep CONCURRENCY=9", "warning: CONCURRENCY has no effect on a COMMAND"),
        ("sleep CONCURRENCY=9", "warning: CONCURRENCY has no effect on an executable"),
    ],
)
def test_a_mistake_is_named_once(text, phrase):
    write("ml/broken", "#!/bin/sh\necho no such version >&2", 0o755)
    write("ml/empty", "", 0o755)
    assert phrase in only_finding(text)


@pytest.mark.parametrize("setting", ["PYTHON=python3", "CONCURRENCY=9"])
def test_a_batch_server_refuses(setting):
    report = check(f'"poolmgr.batch.runner" CLOPT="-- -C batch.yaml -S ONE" {setting}', programs=False)
    (error,) = [found.message for found in report.diagnostics if found.severity == "error"]
    assert error.startswith(f"a batch server cannot have {setting.partition('=')[0]}")


def test_what_an_environment_lacks_is_named_with_the_remedy():
    packages = make_virtualenv("ml", modules=())
    write(packages / "msgpack.py", "__version__ = '1.0.3'")
    found = only_finding('DEFAULT: PYTHON="ml/bin/python"\nshop\n"acme.model"')
    assert "lacks pyzmq, and has msgpack 1.0.3, which is too old" in found
    assert found.endswith("ml/bin/python -m pip install 'pyzmq>=26' 'msgpack>=1.1'")
    assert check('web COMMAND="python web.py" PYTHON="ml/bin/python"').diagnostics == ()
    write(packages / "sitecustomize.py", "import sys\nsys.version_info = (3, 10, 4)")
    assert "is Python 3.10, which is too old" in only_finding('shop PYTHON="ml/bin/python"')


def test_the_oldest_versions_are_those_that_poolmgr_declares():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    needed = {f"{name}>={'.'.join(map(str, oldest))}" for name, (_, oldest) in interpreter.NEEDED.items()}
    assert needed <= set(project["dependencies"])
    assert project["requires-python"] == ">={}.{}".format(*interpreter.OLDEST_PYTHON)


def test_modules_are_looked_for_in_the_entrys_environment():
    write(make_virtualenv("ml") / "model.py", "raise SystemExit('imported')")
    report = check('model PYTHON="ml/bin/python"\n"flask.app" PYTHON="ml/bin/python"\nmodel\n"flask.app"')
    assert [(found.line, found.message[:23]) for found in report.diagnostics] == [
        (3, "cannot find the program"),
        (4, "cannot find the program"),
    ]


def test_the_advice_for_a_src_layout_works():
    write("src/acme/orders.py")
    advice = only_finding('"acme.orders"').partition("*RESOURCES: ")[2]
    assert check(f'"acme.orders"\n*RESOURCES\n{advice}').diagnostics == ()


def test_unload_and_reload_know_the_keywords(tmp_path):
    before = check("shop MIN=2", programs=False).settings
    after = check('shop MIN=2 PYTHON="ml/bin/python" EACH="GPU = 0, a=b"', programs=False).settings
    assert after.entries[0].launch.each == Each("GPU", ("0", "a=b"))
    assert differences(before, after) == [
        f"shop APP/1: PYTHON unset -> {tmp_path}/ml/bin/python (new servers)",
        "shop APP/1: EACH unset -> GPU=0,a=b (new servers)",
    ]
    write("other/copy.ubb", unload_file("app.ubb"))
    assert load("other/copy.ubb", programs=False).settings.entries == after.entries
