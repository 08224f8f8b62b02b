"""Takes its modules from the real `ubb`, whose own `__init__` holds no code."""

import os

__path__ = [os.path.abspath(os.path.join(__file__, "../../../../ubb"))]
