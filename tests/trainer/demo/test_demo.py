"""A new user's first command."""

import json
import shlex

from tests.command import spanward
from tests.in_process import refusal
from trainer.demo.show import DAMAGED_TRAINS, HEALTHY_TRAINS


def test_the_demo_goes_from_normal_to_alarm_and_offers_the_dashboard(tmp_path):
    out = tmp_path / "my demo"
    shown = spanward("demo", "--out", out, "--speed", 200)
    messages = [json.loads(line) for line in (out / "messages.jsonl").read_text().splitlines()]
    states = [message["state"] for message in messages if message["type"] == "result"]
    assert len(states) == HEALTHY_TRAINS + DAMAGED_TRAINS
    assert set(states[:HEALTHY_TRAINS]) == {"normal"}
    assert states[-1] == "alarm"
    assert "ALARM raised" in shown
    assert (out / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert shlex.split(shown.splitlines()[-1])[-2:] == ["serve", str(out / "site.yaml")]


def test_the_demo_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "site.yaml").write_text("mine")
    assert "not from an earlier demo" in refusal("demo", "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
