"""Breaks a function on purpose, to show that a test notices."""

import inspect
import sys
import textwrap


def plant_fault(monkeypatch, function, right, wrong):
    source, module, names = textwrap.dedent(inspect.getsource(function)), sys.modules[function.__module__], {}
    assert right in source
    exec(source.replace(right, wrong), vars(module), names)
    monkeypatch.setattr(f"{module.__name__}.{function.__qualname__}", names[function.__name__])
