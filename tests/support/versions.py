"""Other versions of poolmgr for a site to run: real wheels, a copy to edit in place, and the release."""

import importlib.metadata
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from poolmgr.core.snapshot import VERSION
from support.domains import REPOSITORY
from support.virtualenvs import make_virtualenv

CURRENT = importlib.metadata.version("poolmgr")
RELEASE_COMMIT = "3517e9e"

_CONVERSION = """

def _rename_for_{new}(state, records):
    state["builds_{new}"] = state.pop("builds{old_suffix}")
    for record in records:
        record["server"]["streak_{new}"] = record["server"].pop("streak{old_suffix}")


CONVERSIONS[{new} - 1] = _rename_for_{new}
"""


def replace_in(file, old, new):
    text = file.read_text()
    assert old in text, f"{file} lacks {old}"
    file.write_text(text.replace(old, new))


def change_state_format(package, steps=1):
    """Move a copy's saved state so many formats on. Each renames a key of the state and of a record."""
    file, last = package / "core/snapshot.py", VERSION + steps
    replace_in(file, f"\nVERSION = {VERSION}\n", f"\nVERSION = {last}\n")
    for key in ("builds", "streak"):
        replace_in(file, f'"{key}"', f'"{key}_{last}"')
    with file.open("a") as source:
        for new in range(VERSION + 1, last + 1):
            source.write(_CONVERSION.format(new=new, old_suffix=f"_{new - 1}" * (new - 1 > VERSION)))


def build_wheel(folder, version, format_steps=0):
    """Build this checkout as that version, in a folder of its own under `folder`. Return the wheel's path."""
    source = Path(folder, f"source-{version}")
    for name in ("poolmgr", "ubb", "configs/ledger"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    project = (REPOSITORY / "pyproject.toml").read_text()
    (source / "pyproject.toml").write_text(re.sub(r'(?m)^version = ".*"', f'version = "{version}"', project))
    if format_steps:
        change_state_format(source / "poolmgr", format_steps)
    _run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


class Installation:
    """A virtualenv that the site's commands run from. Its other packages are links to the tests' own."""

    def __init__(self, site):
        self._folder = site.root / "versions"
        packages = make_virtualenv(self._folder / "env", modules=())
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "poolmgr" not in entry.name and entry.name not in ("ubb", "__pycache__"):
                (packages / entry.name).symlink_to(entry)
        self._python = self._folder / "env/bin/python"
        site.program = [str(self._python), "-P", "-m", "poolmgr"]
        site.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Each module is compiled once, if it is needed at all.

    def install(self, version, format_steps=0):
        """Build a wheel, and `pip install -U` it. `format_steps` counts from this checkout's format."""
        wheel = build_wheel(self._folder, version, format_steps)
        _run(self._python, "-m", "pip", "install", "-U", "--no-index", "--no-deps", "--no-compile", wheel)


class EditableCopy:
    """A poolmgr on the site's PYTHONPATH. Editing it is far quicker than installing a wheel."""

    def __init__(self, site):
        self._folder = site.root / "lib"
        self.package = shutil.copytree(REPOSITORY / "poolmgr", self._folder / "poolmgr")
        site.env["PYTHONPATH"] = str(self._folder)

    def set_version(self, version):
        _write_metadata(self._folder, version)

    def append(self, file, text):
        with (self.package / file).open("a") as source:
            source.write(f"\n{text}\n")

    def restore(self, file):
        shutil.copy2(REPOSITORY / "poolmgr" / file, self.package / file)


def unpack_release(folder):
    """Put the released code in a folder. Return the variables with which a process imports it."""
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "poolmgr", "ubb"], cwd=REPOSITORY, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout lacks the release's commit, {RELEASE_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    _write_metadata(folder, "0.1.0")
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


def _write_metadata(folder, version):
    file = Path(folder, "poolmgr-0.dist-info/METADATA")
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"Metadata-Version: 2.1\nName: poolmgr\nVersion: {version}\n")


def _run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
