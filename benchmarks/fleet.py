"""A fleet delivers a backlog at once to two hubs on PostgreSQL, and one hub is killed midway. All on loopback.

Run from the checkout: python -m benchmarks.fleet [--gateways 1000] [--results 1000000]
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import sqlalchemy as sql
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet_gateways import RESULTS_A_DAY, make_fleet, result_id
from benchmarks.fleet_pages import cpu_s, fetch, start, time_pages
from edge_agent.site import Timing
from firmware_bridge.virtual.embedded_broker import free_port
from spanward.archive import schema
from spanward.archive.reading import Archive
from spanward.archive.times import EVER
from tests.broker import LocalBroker
from tests.postgres import LocalPostgres

STATUSES_A_DAY = 86400 / Timing().status_s


class RunningHub:
    def __init__(self, stack, folder, broker, url):
        self.port = free_port()
        self.file = folder / f"hub-{self.port}.yaml"
        self.file.write_text(json.dumps({"broker": broker.keys, "postgresql": url, "metrics_port": self.port}))
        self.process = start(stack, "hub", self.file)

    def metric(self, name, **labels):
        assert self.process.poll() is None, "the hub has ended"
        try:
            families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{self.port}/metrics"))
        except OSError:
            return 0
        return sum(each.value for family in families for each in family.samples if each[:2] == (name, labels))

    def messages(self, outcome):
        return self.metric("spanward_hub_messages_total", outcome=outcome)


class Trial:
    def __init__(self, stack, gateways, results, limit_s):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack, self.results, self.deadline = stack, results, time.monotonic() + limit_s
        self.postgres = stack.enter_context(LocalPostgres(durable=True))
        self.broker = stack.enter_context(LocalBroker(folder, "allow_anonymous true"))
        url = self.postgres.new_database()
        self.archive = Archive(schema.open_archive(url, create=True))
        stack.callback(self.archive.engine.dispose)
        self.survivor, self.victim = (RunningHub(stack, folder, self.broker, url) for _ in range(2))
        self.gateways = make_fleet(gateways, results)
        self.twentieths = 0
        self.poll_s = max(0.05, gateways / 300)

    async def until(self, condition):
        while not await asyncio.to_thread(condition):
            if time.monotonic() > self.deadline:
                raise TimeoutError(f"out of time with {self.received():,} of {self.results:,} results")
            await asyncio.sleep(self.poll_s)

    def received(self):
        ledgers = [ledger for record in self.archive.records().values() for ledger in record.ledgers.values()]
        received = sum(ledger.last_seq - ledger.missing - ledger.lost for ledger in ledgers)
        if 20 * received // self.results > self.twentieths:
            self.twentieths = 20 * received // self.results
            print(f"{time.strftime('%X')} {received:,} received", file=sys.stderr)
        return received

    async def heartbeat(self):
        while True:
            for gateway in self.gateways:
                await asyncio.sleep(60 / len(self.gateways))
                gateway.send_status()

    async def deliver(self):
        await self.until(lambda: all(hub.metric("spanward_hub_connected") for hub in (self.survivor, self.victim)))
        survivor, victim, server = self.survivor.process.pid, self.victim.process.pid, self.postgres.pid
        began_s, idle_s = time.monotonic(), cpu_s(survivor) + cpu_s(victim)
        loop = asyncio.get_running_loop()
        await asyncio.gather(
            *(loop.create_connection(lambda each=each: each, "127.0.0.1", self.broker.port) for each in self.gateways)
        )
        self.beating = asyncio.create_task(self.heartbeat())
        await self.until(lambda: self.received() >= self.results // 2)
        victim_s = cpu_s(victim)
        self.victim.process.kill()
        self.victim.process.wait()
        killed_s, at_kill = time.monotonic(), self.received()
        await self.until(lambda: self.received() >= 0.85 * self.results)
        alone_per_s = (self.received() - at_kill) / (time.monotonic() - killed_s)
        # The rest is the longest backlog, which waits for its gateway's resend limit and not for the hub.
        await self.until(lambda: self.received() == self.results)
        ended_s = time.monotonic()
        return {
            "received_when_killed": at_kill,
            "resent": sum(gateway.resent for gateway in self.gateways),
            "repeats_dropped_by_survivor": self.survivor.messages("repeat"),
            "wall_s": ended_s - began_s,
            "results_per_s": self.results / (ended_s - began_s),
            "results_per_s_of_one_hub": alone_per_s,
            "bridges_per_hub": alone_per_s * 86400 / (RESULTS_A_DAY + STATUSES_A_DAY),
            "hub_cpu_us_per_result": 1e6 * (cpu_s(survivor) + victim_s - idle_s) / self.results,
            "postgresql_cpu_us_per_result": 1e6 * cpu_s(server) / self.results,
            "hub_rss_mb": psutil.Process(survivor).memory_info().rss / 1e6,
        }

    async def time_statuses(self, rounds=10):
        """A bridge sends far more statuses than results, so these decide how many a hub can carry."""
        pids = self.survivor.process.pid, self.postgres.pid
        before, began_s = self.survivor.messages("status"), sum(map(cpu_s, pids))
        for _ in range(rounds):
            for gateway in self.gateways:
                gateway.send_status()
            await asyncio.sleep(self.poll_s / 3)
        await self.until(lambda: self.survivor.messages("status") >= before + rounds * len(self.gateways))
        return 1e6 * (sum(map(cpu_s, pids)) - began_s) / (self.survivor.messages("status") - before)

    def audit(self):
        """Against what the gateways sent, not against the hub's own ledgers."""
        lost = doubled = 0
        with self.archive.engine.connect() as database:
            for gateway in self.gateways:
                ids = database.scalars(
                    sql.select(schema.results.c.id).where(schema.results.c.site == gateway.site)
                ).all()
                sent = {result_id(gateway.site, seq) for seq in range(1, gateway.results + 1)}
                lost += len(sent - set(ids))
                doubled += len(ids) - len(sent & set(ids))
            size = database.scalar(sql.text("SELECT pg_database_size(current_database())"))
        summed = sum(day.segments for _, _, day in self.archive.days(EVER))
        return {"lost": lost, "doubled": doubled, "in_day_summaries": summed, "bytes_per_result": size / self.results}

    async def run(self):
        figures = {"gateways": len(self.gateways), "results": self.results, **await self.deliver()}
        status_us = figures["cpu_us_per_status"] = await self.time_statuses()
        result_us = figures["hub_cpu_us_per_result"] + figures["postgresql_cpu_us_per_result"]
        # Outside a backlog each result also updates its site's record alone, as a status does.
        day_us = RESULTS_A_DAY * (result_us + status_us) + STATUSES_A_DAY * status_us
        figures["bridges_per_core"] = 86400e6 / day_us
        figures |= await asyncio.to_thread(time_pages, self.stack, self.survivor.file, self.postgres)
        for gateway in self.gateways:
            gateway.transport.abort()
        return figures | self.audit()


def run(gateways, results, limit_s):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with ExitStack() as stack:
        return asyncio.run(Trial(stack, gateways, results, limit_s).run())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=1000)
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--limit-s", type=float, default=3000, help="gives up after this long")
    figures = run(**vars(parser.parse_args()))
    print(json.dumps(figures, indent=2))
    sys.exit(bool(figures["lost"] or figures["doubled"] or figures["in_day_summaries"] != figures["results"]))
