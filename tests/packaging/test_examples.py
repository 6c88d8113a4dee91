"""The example site files that the package ships."""

import re
from pathlib import Path

import pytest

from edge_agent.site import load_site

ROOT = Path(__file__).parents[2]
SITE_FILES = [path for path in sorted((ROOT / "configs").glob("*.yaml")) if re.search("^site:", path.read_text(), re.M)]


@pytest.mark.parametrize("path", SITE_FILES, ids=lambda path: path.name)
def test_each_example_loads(path):
    assert load_site(path).channels


def test_the_examples_commented_uplink_loads_too(tmp_path):
    text = re.sub(r"^# (uplink:|  )", r"\1", (ROOT / "configs/gateway.yaml").read_text(), flags=re.M)
    (tmp_path / "site.yaml").write_text(text)
    assert load_site(tmp_path / "site.yaml").uplink.ca_file == tmp_path / "ca.pem"
