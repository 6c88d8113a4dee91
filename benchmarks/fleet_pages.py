"""How long the pages of a large fleet take in Chromium: at rest, and while a hub takes in the fleet's backlog.

Run from the checkout: python -m benchmarks.fleet_pages [--gateways 1000] [--results 1000000] [--only rest|backlog]
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path

import msgspec
import psutil

from benchmarks.fleet_gateways import RESULTS_A_DAY, THREE_YEARS, Gateway, make_fleet, result_id
from edge_agent.profile import Profile
from edge_agent.site import Position
from spanward.archive.arrival import read_message
from spanward.archive.filing import BATCH, file_messages
from spanward.archive.profiles import file_profile
from spanward.archive.reading import Archive
from spanward.archive.schema import open_archive
from spanward.archive.times import DAY_MS, iso_day, now_ms
from tests.broker import LocalBroker, wait_until
from tests.command import SPANWARD
from tests.postgres import LocalPostgres
from tests.spanward.browser import chromium

BRIDGE = "bridge/bridge-0000"
PATHS = {
    "fleet": "",
    "map": "?view=map",
    "three_years": f"{BRIDGE}?days=1096",
    "thirty_days": BRIDGE,
    "day": f"{BRIDGE}/day/{iso_day(now_ms() // DAY_MS - 1)}",
    "passage": f"{BRIDGE}/passage/{result_id('bridge-0000', 1)}",
}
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


def browser_cpu_s():
    own = [each for each in psutil.Process().children(recursive=True) if _is_browser(each)]
    return sum(cpu_s(each.pid) for each in own if each.parent() not in own)


def _is_browser(process):
    with suppress(psutil.NoSuchProcess):
        return process.name().startswith("chrom")


def start(stack, *arguments, **options):
    process = subprocess.Popen([*SPANWARD, *map(str, arguments)], **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def load_s(page, url):
    page.goto("about:blank")
    assert page.goto(url).ok
    # The charts are drawn in the first frame, and painted by the second.
    frame = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    painted = f"{frame}.then(() => {frame})"
    return page.evaluate(painted) / 1000


def time_pages(stack, hub_file, postgres, paths=PATHS, first=tuple):
    """From the request until the page is painted. The browser is open already; the first load finds the server cold.

    `first` is called once the server and the browser have started.
    """
    server = start(stack, "serve", hub_file, "--port", 0, stdout=subprocess.PIPE, text=True)
    root, figures = server.stdout.readline().strip(), {}
    with chromium() as browser:
        page = browser.new_page()
        page.set_content("<p>Ready</p>")
        page.screenshot()
        first()
        for name, path in paths.items():
            began_s = cpu_s(server.pid), cpu_s(postgres.pid), browser_cpu_s()
            times_s = [load_s(page, root + path) for _ in range(LOADS)]
            figures[f"{name}_page"] = {
                "first_s": times_s[0],
                "median_s": statistics.median(times_s),
                "server_cpu_s": (cpu_s(server.pid) - began_s[0]) / LOADS,
                "database_cpu_s": (cpu_s(postgres.pid) - began_s[1]) / LOADS,
                "browser_cpu_s": (browser_cpu_s() - began_s[2]) / LOADS,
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
    with engine.begin() as database:
        for n, gateway in enumerate(fleet):
            file_profile(database, Profile(site=gateway.site, position=Position(50 + n * 0.618 % 5, n * 0.377 % 9)))
    engine.dispose()


def deliver(port, gateways, results):
    async def connect():
        loop = asyncio.get_running_loop()
        for each in make_fleet(gateways, results):
            await loop.create_connection(lambda each=each: each, "127.0.0.1", port)
        await asyncio.Future()

    asyncio.run(connect())


def time_under_backlog(stack, folder, postgres, gateways, results):
    """The fleet page, from when every gateway has been heard. The hub is stopped before it has taken everything."""
    broker, url = stack.enter_context(LocalBroker(folder, "allow_anonymous true")), postgres.new_database()
    archive, hub_file, began = Archive(open_archive(url, create=True)), folder / "busy.yaml", {}
    stack.callback(archive.engine.dispose)
    hub_file.write_text(json.dumps({"broker": broker.keys, "postgresql": url}))
    start(stack, "hub", hub_file)

    def filed():
        return sum(record.filed for record in archive.records().values())

    def begin():
        wait_until(lambda: archive.heartbeat().connected_ms)
        fleet = multiprocessing.get_context("spawn").Process(target=deliver, args=(broker.port, gateways, results))
        fleet.start()
        stack.callback(fleet.kill)
        wait_until(lambda: time.sleep(1) or len(archive.records()) == gateways, 600)
        began.update(filed=filed(), at_s=time.monotonic())

    figures = time_pages(stack, hub_file, postgres, {"fleet": ""}, begin)
    assert filed() < results, "the backlog ended too soon; give more --results"
    return figures | {"results_filed_per_s": (filed() - began["filed"]) / (time.monotonic() - began["at_s"])}


def run(gateways, results, only):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    figures = {}
    with tempfile.TemporaryDirectory() as folder, LocalPostgres() as postgres:
        if only != "backlog":
            hub_file, url = Path(folder, "hub.yaml"), postgres.new_database()
            # The fleet page reads two days of each bridge, however many there are.
            backlogs = [THREE_YEARS, *[2 * RESULTS_A_DAY] * (gateways - 1)]
            fill(url, [Gateway(f"bridge-{n:04}", backlog) for n, backlog in enumerate(backlogs)])
            hub_file.write_text(json.dumps({"broker": {"url": "mqtt://127.0.0.1"}, "postgresql": url}))
            with ExitStack() as stack:
                figures["at_rest"] = time_pages(stack, hub_file, postgres)
        if only != "rest":
            with ExitStack() as stack:
                figures["under_backlog"] = time_under_backlog(stack, Path(folder), postgres, gateways, results)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=1000)
    parser.add_argument("--results", type=int, default=1_000_000, help="in the backlog")
    parser.add_argument("--only", choices=["rest", "backlog"])
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
