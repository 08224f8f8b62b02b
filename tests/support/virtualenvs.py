"""Virtualenvs that are made at once and offline."""

import importlib
import venv
from pathlib import Path


def make_virtualenv(folder, modules=("zmq", "msgpack")):
    """Link these packages of the tests' own environment into a new one. Return its site-packages."""
    venv.create(folder, symlinks=True)
    (packages,) = Path(folder).absolute().glob("lib/*/site-packages")
    for module in modules:
        (packages / module).symlink_to(importlib.import_module(module).__path__[0])
        if module == "zmq":  # A wheel keeps libzmq beside the package.
            (packages / "pyzmq.libs").symlink_to((packages / module).readlink().with_name("pyzmq.libs"))
    return packages
