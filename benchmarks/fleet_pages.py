"""How long the pages of a large fleet take in Chromium. By itself, it files the fleet's results without a broker.

Run from the checkout: python -m benchmarks.fleet_pages [--gateways 1000] [--results 1000000]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path

import msgspec
import psutil

from benchmarks.fleet_gateways import make_fleet
from spanward.archive.arrival import read_message
from spanward.archive.filing import BATCH, file_messages
from spanward.archive.schema import open_archive
from spanward.archive.times import now_ms
from tests.command import SPANWARD
from tests.postgres import LocalPostgres
from tests.spanward.browser import chromium

PATHS = {"fleet": "", "three_years": "bridge/bridge-0000?days=1096", "thirty_days": "bridge/bridge-0000"}
LOADS = 5


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=120) as response:
        return response.read().decode()


def cpu_s(pid):
    """With its children, dead or alive."""
    process = psutil.Process(pid)
    total = sum(process.cpu_times()[:4])
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def start(stack, *arguments, **options):
    process = subprocess.Popen([*SPANWARD, *map(str, arguments)], **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def load_s(page, url):
    page.goto("about:blank")
    assert page.goto(url).ok
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    return page.evaluate(painted) / 1000


def time_pages(stack, hub_file, postgres):
    """From the request until the page is painted. The browser is open already; the first load finds the server cold."""
    server = start(stack, "serve", hub_file, "--port", 0, stdout=subprocess.PIPE, text=True)
    root, figures = server.stdout.readline().strip(), {}
    with chromium() as browser:
        page = browser.new_page()
        page.set_content("<p>Ready</p>")
        page.screenshot()
        for name, path in PATHS.items():
            began_s = cpu_s(server.pid) + cpu_s(postgres.pid)
            times_s = [load_s(page, root + path) for _ in range(LOADS)]
            figures[f"{name}_page"] = {
                "first_s": times_s[0],
                "median_s": statistics.median(times_s),
                "server_cpu_s": (cpu_s(server.pid) + cpu_s(postgres.pid) - began_s) / LOADS,
                "kb": len(fetch(root + path)) / 1000,
            }
    return figures | {"load_average": os.getloadavg()[0]}


def fill(url, fleet):
    engine = open_archive(url, create=True)
    results = (gateway.result(seq) for gateway in fleet for seq in range(1, gateway.results + 1))
    messages = chain(results, (gateway.status(backlog=0) for gateway in fleet))
    while batch := [read_message(msgspec.json.encode(each), now_ms()) for each in islice(messages, BATCH)]:
        with engine.begin() as database:
            file_messages(database, batch)
    engine.dispose()


def run(gateways, results):
    with ExitStack() as stack:
        hub_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "hub.yaml")
        postgres = stack.enter_context(LocalPostgres())
        url = postgres.new_database()
        fill(url, make_fleet(gateways, results))
        hub_file.write_text(json.dumps({"broker": {"url": "mqtt://127.0.0.1"}, "postgresql": url}))
        return time_pages(stack, hub_file, postgres)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=1000)
    parser.add_argument("--results", type=int, default=1_000_000)
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
