"""The jobs that each scheduler runs."""

import os
import time
from typing import Any


def work(gate: str | None) -> bool:
    """Nothing, unless there is a gate: then it says that it has started, and waits for the gate to go."""
    if gate:
        with open(gate, "a") as file:
            file.write(".")
        while os.path.exists(gate):
            time.sleep(0.001)
    return True


def process(run: Any) -> None:
    work(run.params["gate"])
