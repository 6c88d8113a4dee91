"""Refuses a folder of installed wheels that holds one which the constraints do not pin."""

import re
import sys
from importlib.metadata import distributions
from pathlib import Path


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


folder, constraints = sys.argv[1:]
pinned = {canonical(line.partition("==")[0]) for line in Path(constraints).read_text().splitlines()} | {"spanward"}
loose = [f"{one.name}=={one.version}" for one in distributions(path=[folder]) if canonical(one.name) not in pinned]
if loose:
    sys.exit(f"{constraints} does not pin everything that the package needs; add {' '.join(sorted(loose))}")
