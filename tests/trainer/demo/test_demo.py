"""A new user's first command."""

import json
import re
import shlex
import subprocess
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from tests.command import SPANWARD
from tests.in_process import refusal
from tests.spanward.serving import Page
from trainer.demo.show import DAMAGED_TRAINS, HEALTHY_TRAINS


def acknowledge(root, name, password):
    """As a browser with no scripts would. Returns the text of the page that follows."""
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    page = Page(browser.open(root).read().decode())
    for path, typed in ("/sign-in", {"name": name, "password": password}), ("/bridge/demo/order", {"note": "seen"}):
        hidden = [(each["name"], each["value"]) for _, each in page.elements if each.get("type") == "hidden"]
        page = Page(browser.open(root + path, urlencode(dict(reversed(hidden)) | typed).encode()).read().decode())
    return page.text


def test_the_demo_goes_from_normal_to_alarm_which_is_acknowledged_on_the_dashboard(tmp_path):
    out, shown = tmp_path / "my demo", ""
    command = [*SPANWARD, "demo", "--out", out, "--speed", "200", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            while not (told := re.search(r"Open (\S+)/ and sign in as (\w+) with the password (\w+)", shown)):
                shown += next(demo.stdout)
            assert "Standing, acknowledged by demo" in acknowledge(*told.groups())
        finally:
            demo.terminate()
        shown += demo.stdout.read()
    assert demo.returncode == 0
    messages = [json.loads(line) for line in (out / "messages.jsonl").read_text().splitlines()]
    states = [message["state"] for message in messages if message["type"] == "result"]
    assert len(states) == HEALTHY_TRAINS + DAMAGED_TRAINS
    assert set(states[:HEALTHY_TRAINS]) == {"normal"}
    assert states[-1] == "alarm"
    assert shown.index("a crack opens") < shown.index("ALARM raised")
    assert (out / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert shlex.split(shown.splitlines()[-1])[-2:] == ["serve", str(out / "site.yaml")]


def test_the_demo_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "site.yaml").write_text("mine")
    assert "not from an earlier demo" in refusal("demo", "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
