"""The page on the architecture names what is there."""

import re
from pathlib import Path

from edge_agent.pipeline.states import STATES

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs/architecture.md").read_text()


def test_its_states_are_those_of_the_table_in_order():
    section = TEXT.partition("## States")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(STATES)


def test_its_paths_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", TEXT)
    assert len(paths) > 20 and [path for path in paths if not (ROOT / path).exists()] == []
