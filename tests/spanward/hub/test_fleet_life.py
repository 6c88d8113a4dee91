"""Random weeks of one bridge through a real agent, broker, hub and mail server, on a clock that is set by hand.

Two rules hold. Whenever the bridge is blind or has newly got worse, someone is called within the stated time. And
nobody is called twice for one thing, or for nothing.
"""

import json
import os
import random
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge_agent.admin.control import Request
from edge_agent.service.agent import Agent
from edge_agent.site import load_site
from edge_agent.storage.models import model_files
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.samples import NS_PER_S, SlowReading
from firmware_bridge.virtual.player import MqttNodes
from spanward.archive import schema, times
from spanward.archive.reading import Archive
from spanward.hub.collector import Hub
from spanward.hub.commands import Commander
from spanward.hub.settings import CallRoute, HubSettings
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent import gateway
from tests.in_process import spanward
from trainer.baseline.training import train

HOUR_S, TURN_H = 3600, 6  # a train comes in each turn
ANNA, BOB = "anna@example.org", "bob@example.org"
SITE = {
    "segments": {"mode": "capture"},
    "slow": {"river": {"role": "explains", "unit": "m", "high": 3, "stale_h": 48}},
    "baseline": {"grow": False},
    "timing": {"status_s": HOUR_S, "settle_s": 0.2},
}


class Fleet:
    def __init__(self, folder, broker, smtp, resources, monkeypatch, seed):
        self.random, self.smtp, self.clock = random.Random(seed), smtp, gateway.SetClock(gateway.START_S)
        monkeypatch.setattr(times, "time", SimpleNamespace(time_ns=self.clock.now_ns, time=lambda: self.now_s))
        keys = {"remote": {"keys": [spanward("key", "new", "--out", folder / "key").strip()]}}
        links = {"sources": [gateway.mqtt_source(broker)], "uplink": broker.keys}
        site = load_site(gateway.write_site(folder, **SITE, **links, **keys))
        baseline = [self._train(gateway.START_S - at * HOUR_S, at) for at in range(40, 0, -1)]
        train(site, lambda: baseline).save(folder / "model")
        self.model = model_files(folder / "model")
        resources.enter_context(StateFolder(site.state_dir).locked())
        self.agent = Agent(site, resources, self.clock)
        engine = schema.open_archive(folder / "hub.db", create=True)
        self.hub = Hub(HubSettings(broker.settings, notify=(CallRoute(smtp.url(f"{ANNA},{BOB}")),)), engine)
        self.archive, self.commander = Archive(engine), Commander(engine, folder / "key")
        assert resources.enter_context(self.hub._client).wait_connected(60)
        self.agent.start()
        wait_until(lambda: self.agent._uplink.connected and self.agent._receivers[0].health().connected)
        self.nodes = resources.enter_context(MqttNodes(broker.settings))
        self.river_m, self.sent, self.has_model, self.heard = 1.0, 0, False, 0
        self.turns(1)

    @property
    def now_s(self):
        return self.clock.now_ns() / NS_PER_S

    def _train(self, start_s, seed, **options):
        return gateway.joined(gateway.packets(20, int(start_s), seed, **options), 20)[0]

    def turns(self, count, spoil=lambda blocks: blocks, **options):
        for _ in range(count):
            blocks = spoil(self._train(self.now_s - 20, self.random.getrandbits(32), **options))
            self.send(SlowReading("river", self.clock.now_ns(), self.river_m), *blocks)
            for seconds in [4] * 6 + [(TURN_H * HOUR_S - 24) / 6] * 6:
                self.clock.elapsed_s += seconds
                self.settle(with_hub=seconds > 4)

    def send(self, *events):
        for event in events:
            self.nodes.send(event)
        self.sent += len(events)
        wait_until(
            lambda: self.agent._take_input() or self.agent._receivers[0].health().counters["packets"] >= self.sent
        )

    def settle(self, with_hub=True):
        """Until the hub has the agent's newest status and all its messages, and has made its calls."""
        self.agent.step()
        self.agent.step()
        if not with_hub:
            return
        self.agent._publish(status := self.agent.status())
        while True:
            self.agent.step()
            if batch := [self.hub._inbox.get() for _ in range(self.hub._inbox.qsize())]:
                self.hub._store(batch)
                record = self.archive.records().get("test")
                if record and record.status and record.status.time == status.time and not record.missing:
                    break
            time.sleep(0.001)
        self.hub._make_rounds()
        while due := self.hub._calls.due_routes(times.now_ms()):
            self.hub._calls.call_next(due.pop())

    def calls(self):
        """To the one who can always be reached, since the last look."""
        texts = [text for to, _, text in self.smtp.mails if to == ANNA]
        self.heard, new = len(texts), texts[self.heard :]
        return new

    def expect(self, words=None):
        calls = self.calls()
        assert [words in text for text in calls] == [True] if words else calls == [], calls

    def acknowledge(self):
        for site, alarm_id in self.commander.open_alarms():
            self.commander.acknowledge(site, alarm_id, "Anna", "seen")
        wait_until(lambda: self.hub._make_rounds() or self.settle() or not self.agent.status().open_alarms)

    # Each of these happens on top of whatever stands.

    def river_rises_or_falls(self):
        if self.river_m > 8:
            self.river_m = 1.0
            self.turns(2)
            return self.expect()
        self.river_m = 3.3 if self.river_m < 3 else 9.0
        self.turns(1)
        self.expect(f"river reads {self.river_m:g} m")

    def gauge_fails_once(self):
        self.send(SlowReading("river", self.clock.now_ns() - 120 * NS_PER_S, self.random.choice([9999, 6553.5])))
        self.turns(1)
        self.expect()

    def channels_freeze(self):
        self.turns(1, lambda blocks: [replace(block, samples=0 * block.samples + 9.81) for block in blocks])
        self.expect("is not being watched")
        self.turns(4)
        self.expect()

    def nodes_fall_silent(self):
        self.turns(2, lambda _: [])
        self.expect()  # they only sleep
        self.turns(3, lambda _: [])
        self.expect("is not being watched")
        self.turns(1)
        self.expect()

    def a_node_dies(self):
        self.turns(7 * 24 // TURN_H + 2, lambda blocks: blocks[:1])
        self.expect("at fault for a week")
        self.turns(4)
        self.expect()

    def trains_pass_the_limit(self):
        for heavy in True, False, True, True:
            self.turns(1, strikes_s=[9] * heavy)
        self.expect("above the limit")
        assert list(self.agent.status().alarm_counts.values())[-1] == 3
        self.turns(4)
        self.expect()

    def model_changes(self):
        action, self.has_model = "model_rollback" if self.has_model else "model_install", not self.has_model
        self.agent._answer(Request(action, "Anna", "trial", files=self.model))
        self.turns(1)
        self.expect()

    def someone_answers(self):
        self.acknowledge()
        self.expect()

    def a_recipient_comes_or_goes(self):
        self.smtp.refused ^= {BOB}


EPISODES = [
    *[Fleet.river_rises_or_falls, Fleet.someone_answers, Fleet.model_changes] * 2,
    Fleet.gauge_fails_once,
    Fleet.channels_freeze,
    Fleet.nodes_fall_silent,
    Fleet.a_node_dies,
    Fleet.trains_pass_the_limit,
    Fleet.a_recipient_comes_or_goes,
]


@needs_mosquitto
@pytest.mark.parametrize("seed", range(int(os.environ.get("SPANWARD_LIVES", "2"))))
def test_everyone_is_called_who_should_be_and_once(tmp_path, smtp, monkeypatch, seed):
    with LocalBroker(tmp_path) as broker, ExitStack() as resources:
        fleet = Fleet(tmp_path, broker, smtp, resources, monkeypatch, seed)
        for episode in fleet.random.sample(EPISODES, len(EPISODES)):
            print(episode.__name__)
            episode(fleet)
    to_bob = [json.dumps(mail) for mail in smtp.mails if mail[0] == BOB]
    assert len(to_bob) == len(set(to_bob)) <= fleet.heard
