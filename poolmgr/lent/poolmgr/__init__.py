"""Loads the real `poolmgr` in place of this package."""

import importlib.machinery
import importlib.util
import os
import sys

_root = os.path.abspath(os.path.join(__file__, "../../../.."))
_spec = importlib.machinery.PathFinder.find_spec("poolmgr", [_root])
assert _spec is not None and _spec.loader is not None
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
