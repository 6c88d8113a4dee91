"""What systemd says of the units without running them. scenarios.py runs them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from spanward.cli.main import EXIT_BAD_INPUT

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "systemd").glob("*.service"))

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


@pytest.fixture(params=UNITS, ids=lambda path: path.name)
def installed(request, tmp_path):
    """With the drop-in that the package gives it, and a program that exists."""
    unit = tmp_path / request.param.name.replace("@", "@old-bridge")
    unit.write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={sys.executable}", request.param.read_text()))
    assert f"{request.param.name}.d/00-sandbox.conf" in (ROOT / "packaging/debian/links").read_text()
    Path(f"{unit}.d").mkdir()
    shutil.copy(ROOT / "systemd/sandbox.conf", f"{unit}.d")
    (tmp_path / "mosquitto.service").write_text(f"[Service]\nExecStart={sys.executable}\n")
    return unit


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@needs_systemd
def test_systemd_finds_no_fault(installed):
    assert analyze("verify", installed) == (0, "")


@needs_systemd
def test_the_exposure_is_at_most_3(installed):
    status, report = analyze("security", "--offline=true", "--threshold=30", installed)
    assert status == 0, report


def test_systemd_restarts_the_agent_after_all_but_a_mistake_in_the_settings():
    lines = (ROOT / "systemd/spanward@.service").read_text().splitlines()
    assert {"Type=notify", "Restart=always", "StartLimitIntervalSec=0"} <= set(lines)
    assert f"RestartPreventExitStatus={EXIT_BAD_INPUT}" in lines
