"""Prints the lowest version that we declare of each run-time dependency, as requirements for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["server"], *extras["redis"], *extras["otel"]):
    print(requirement.replace(">=", "=="))
