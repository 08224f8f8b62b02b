"""Print the requirements of poolmgr and its PostgreSQL extra, each pinned to the lowest version allowed."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["postgres"]]:
    print(requirement.replace(">=", "=="))
