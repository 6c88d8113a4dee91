"""Runs this release's hub with an earlier release's gateway, the other way round, and then upgrades the hub.

Run from the checkout: python -m benchmarks.releases EARLIER_CHECKOUT
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.broker import LocalBroker, wait_until
from tests.command import SPANWARD
from tests.edge_agent import gateway
from tests.spanward.receivers import web_server

HERE = Path(__file__).parents[1]


def start(stack, checkout, *arguments, **options):
    env = os.environ | {"PYTHONPATH": str(checkout)}
    process = subprocess.Popen([*SPANWARD, *map(str, arguments)], cwd=checkout, env=env, text=True, **options)
    stack.callback(stop, process)
    return process


def stop(process):
    process.send_signal(signal.SIGTERM)
    process.wait(60)


def say(checkout, *arguments):
    with ExitStack() as stack:
        process = start(stack, checkout, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return process.communicate(timeout=120)[0].strip()


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return [row[0] for row in database.execute(statement)]


def trial(stack, hub_release, gateway_release):
    """The broker has the access list of the hub's release."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    acl = folder / "acl"
    acl.write_text((hub_release / "configs/mosquitto.acl").read_text())
    nodes, hook = stack.enter_context(LocalBroker(folder)), stack.enter_context(web_server())
    upstream = stack.enter_context(LocalBroker(folder, f"allow_anonymous true\nacl_file {acl}"))
    hub_file, database = folder / "hub.yaml", folder / "hub.db"
    hub = {"broker": upstream.keys | {"username": "spanward:hub"}, "webhook": {"url": hook.url}}
    hub_file.write_text(json.dumps(hub))
    key = say(HERE, "key", "new", "--out", folder / "operator.key")
    links = {"sources": [gateway.mqtt_source(nodes)], "uplink": upstream.keys | {"username": "test"}}
    remote = {"remote": {"keys": [key]}} if gateway_release == HERE else {}
    site_file = gateway.write_site(
        folder / "site", timing=gateway.TIMING | {"status_s": 2, "stale_s": 3600}, **links, **remote
    )

    def record():
        return json.loads(query(database, "SELECT record FROM sites")[0])

    def is_whole():
        """By the hub's own ledgers, and then message by message."""
        ledgers, sent = record()["ledgers"], gateway.stored(site_file)
        held = map(json.loads, query(database, "SELECT body FROM results UNION ALL SELECT body FROM alarms"))
        return not any(each["holes"] for each in ledgers.values()) and sorted(held, key=lambda m: m["seq"]) == sent

    log = stack.enter_context((folder / "log").open("w+"))
    start(stack, gateway_release, "run", site_file, stderr=log)
    wait_until(lambda: (folder / "log").read_text().count(" is connected") == 2, 120)
    batches = gateway.recent(345, strikes_s=[325])
    gateway.publish(nodes, gateway.joined(batches[:305], 5))
    wait_until(lambda: len(gateway.stored(site_file)) == 30)
    for arguments in (
        ["train", site_file, folder / "site/state/baseline", "--out", folder / "model"],
        ["model", "install", site_file, folder / "model", "--note", "first"],
    ):
        said = say(gateway_release, *arguments)
    assert "is in use" in said, said
    # The hub starts late, so it has to ask for all that went before.
    running_hub = start(stack, hub_release, "hub", hub_file, stderr=log)
    wait_until(lambda: (folder / "log").read_text().count(" is connected") == 3, 120)
    gateway.publish(nodes, batches[305:])
    alarm_id = wait_until(lambda: [body["alarm"] for *_, body in hook.calls if body["alarm"]])[0]["alarm_id"]
    assert "is acknowledged" in say(gateway_release, "ack", site_file, alarm_id, "--by", "Łukasz", "--note", "seen")
    wait_until(lambda: len(gateway.stored(site_file, "result")) == 34 and is_whole())
    time.sleep(5)
    status = record()["status"]
    figures = {
        "messages": len(gateway.stored(site_file)),
        "whole": is_whole(),
        "warnings": status["health"]["warnings"],
    }

    if hub_release != HERE:
        stop(running_hub)
        acl.write_text((HERE / "configs/mosquitto.acl").read_text())
        upstream.restart()
        start(stack, HERE, "hub", hub_file, stderr=log)
        wait_until(lambda: len(say(HERE, "audit", hub_file).splitlines()) == 2, 120)
        figures["whole_after_upgrade"] = wait_until(is_whole)
    hub_file.write_text(json.dumps(hub | {"signing_key_file": "operator.key"}))
    swap = say(HERE, "sensor", "swap", hub_file, "north", "--site", "test", "--note", "new", "--wait")
    return figures | {"a_command_from_this_release": swap.splitlines()[-1]}


if __name__ == "__main__":
    earlier = Path(sys.argv[1]).resolve()
    for name, releases in {
        "this hub, earlier gateway": (HERE, earlier),
        "earlier hub, this gateway": (earlier, HERE),
    }.items():
        with ExitStack() as stack:
            print(name, json.dumps(trial(stack, *releases), indent=2), flush=True)
