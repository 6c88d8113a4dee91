"""The systemd unit, the install script and the example site files."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edge_agent.site import load_site
from spanward.cli.main import EXIT_BAD_INPUT

ROOT = Path(__file__).parents[2]
UNIT, SCRIPT = ROOT / "systemd/spanward@.service", ROOT / "systemd/install.sh"
SITE_FILES = [path for path in sorted((ROOT / "configs").glob("*.yaml")) if re.search("^site:", path.read_text(), re.M)]

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


@needs_systemd
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    # It wants the program to exist.
    instance = tmp_path / "spanward@old-bridge.service"
    instance.write_text(UNIT.read_text().replace("/opt/spanward/bin/spanward", sys.executable))
    done = run("systemd-analyze", "verify", instance)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@needs_systemd
def test_the_units_exposure_is_at_most_3():
    done = run("systemd-analyze", "security", "--offline=true", "--threshold=30", UNIT)
    assert done.returncode == 0, done.stdout + done.stderr


def test_systemd_restarts_after_all_but_a_mistake_in_the_settings():
    lines = UNIT.read_text().splitlines()
    assert {"Type=notify", "Restart=always", "StartLimitIntervalSec=0"} <= set(lines)
    assert f"RestartPreventExitStatus={EXIT_BAD_INPUT}" in lines


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_passes_the_install_script():
    assert run("shellcheck", SCRIPT).stdout == ""


@pytest.mark.parametrize("arguments", [[], ["old bridge"], ["../up"], ["-h"]])
def test_the_install_script_refuses_a_bad_name_before_it_does_anything(arguments):
    done = run(SCRIPT, *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "site" in done.stderr


@pytest.mark.parametrize("path", SITE_FILES, ids=lambda path: path.name)
def test_each_example_loads(path):
    assert load_site(path).channels


def test_the_examples_commented_uplink_loads_too(tmp_path):
    text = re.sub(r"^# (uplink:|  )", r"\1", (ROOT / "configs/gateway.yaml").read_text(), flags=re.M)
    (tmp_path / "site.yaml").write_text(text)
    assert load_site(tmp_path / "site.yaml").uplink.ca_file == tmp_path / "ca.pem"
