"""Records a life of the real agent on a disk, cuts the power at moments of it, and starts the agent on what is left."""

import json
import random
import threading
import time
import traceback
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil

import numpy as np

from edge_agent.admin.control import Request, ask
from edge_agent.site import load_site
from edge_agent.storage import journal
from edge_agent.storage.history import History, reading
from firmware_bridge.errors import InputError
from firmware_bridge.samples import NS_PER_S, Block
from firmware_bridge.virtual.player import MqttNodes, SerialNodes
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import spanward
from tests.power_cuts import disk

MOST_LOST_S = 5
PHASES = ("start", "recording", "model install", "backup", "stop")
SITE = {"state_dir": "../card/state", "max_lateness_s": 5, "timing": gateway.TIMING, "storage": {"keep_free_mb": 5}}


@dataclass
class Known:
    """What the world outside the gateway has seen or been told."""

    published: list = field(default_factory=list)
    sent_s: int = 0  # each node's seconds of samples
    missing_s: Counter = field(default_factory=Counter)  # by node, through earlier cuts
    models: tuple = (None,)  # one of these is in use
    backups: tuple = ()  # whose command has returned


@dataclass
class Outcome:
    phase: str
    lost_s: float
    faults: list


class Trial:
    """Each life starts on what one cut of the last life left."""

    def __init__(self, folder, broker, seed):
        self._folder, self._broker = folder, broker
        self._random, self._known, self._lives = random.Random(seed), Known(), 0
        self._card, self._image = folder / "card", folder / "card.image"
        self._packets = gateway.packets(3600, strikes_s=range(3, 3600, 23))
        disk.make_image(self._image)
        for seed in 1, 2:
            gateway.training(seed).save(folder / f"model-{seed}")

    def life(self, seconds, cuts):
        """`cuts` is their count in each phase."""
        self._lives += 1
        recorded = disk.RecordedDisk(self._image)
        with recorded.mounted(self._card):
            events = self._live(recorded, seconds)
        writes, outcomes = recorded.writes(), []
        places = [write.place for write in writes]
        begins = [(bisect_left(places, place), name) for place, kind, name in events if kind == "phase"]
        spans = list(pairwise([*begins, (len(writes) - 1, None)]))
        moments = []
        for phase, count in cuts.items():
            # With the first write after it, by when a command has said that it is done.
            among = [(phase, n) for (first, name), (last, _) in spans if name == phase for n in range(first, last + 1)]
            moments += self._random.sample(among * ceil(count / len(among)), count)
        self._random.shuffle(moments)
        image, survivor = self._folder / "cut.image", self._folder / "survivor.image"
        for phase, n in moments:
            # The power fails as write n is about to begin.
            known = self._known_at(writes[n].place, events)
            recorded.cut(writes[:n], image, self._random)
            disk.copy_image(image, survivor)
            with disk.mounted(image, self._card):
                try:
                    outcomes.append(Outcome(phase, *self._restart(known)))
                except (AssertionError, InputError):
                    traceback.print_exc()
                    outcomes.append(
                        Outcome(phase, 0, ["The agent does not start and score, or its store is unreadable"])
                    )
        survivor.replace(self._image)
        self._known = known
        return outcomes

    def _live(self, recorded, seconds):
        """A serial node and an MQTT node send in real time. Returns what happened at which place of the record."""
        events, name = [(0, "phase", "start")], f"life-{self._lives}"

        def note(kind, what=None):
            events.append((recorded.place, kind, what))

        def send(*outlets):
            began_s = time.monotonic()
            for second, batch in enumerate(self._packets[self._known.sent_s :], 1):
                if stopping.wait(began_s + second - time.monotonic()):
                    return
                for outlet, block in zip(outlets, batch, strict=True):
                    outlet.send(block)
                note("sent")

        stopping, seed = threading.Event(), self._lives % 2 + 1
        listener = self._broker.client(
            topics=["spanward/test/result", "spanward/test/alarm"],
            on_delivery=lambda delivery: note("published", json.loads(delivery.payload)),
        )
        site = load_site(gateway.write_site(self._folder / name))
        with SerialNodes(None, {"north": site.nodes["north"]}, site.unit) as serial:
            port = {"type": "serial", "port": str(serial.port), "protocol": "microstrain"}
            site_file = self._site_file(name, port, uplink=self._broker.keys)
            with Service(site_file) as agent, MqttNodes(self._broker.settings, topic=name) as radio:
                agent.wait_linked()
                note("phase", "recording")
                sender = threading.Thread(target=send, args=(serial, radio), daemon=True)
                sender.start()
                time.sleep(seconds * 0.6)
                note("phase", "model install")
                note("installing", gateway.training(seed).model.id)
                spanward(
                    "model", "install", site_file, self._folder / f"model-{seed}", "--note", "x", "--keep-recording"
                )
                note("installed")
                note("phase", "recording")
                time.sleep(seconds * 0.2)
                note("phase", "backup")
                spanward("backup", site_file, "--out", self._card / f"backup-{name}")
                note("backed up", f"backup-{name}")
                note("phase", "recording")
                time.sleep(seconds * 0.2)
                stopping.set()
                sender.join()
                note("phase", "stop")
                agent.stop()
        listener.stop()
        return events

    def _site_file(self, name, *sources, **keys):
        radio = gateway.mqtt_source(self._broker) | {"topic": f"{name}/#", "client_id": name}
        return gateway.write_site(self._folder / name, **SITE, sources=[radio, *sources], **keys)

    def _known_at(self, place, events):
        known = Known(**vars(self._known) | {"published": [*self._known.published]})
        for _, kind, what in (event for event in events if event[0] <= place):
            match kind:
                case "published" if what["seq"]:
                    known.published.append(what)
                case "sent":
                    known.sent_s += 1
                case "installing":
                    known.models = (*known.models, what)
                case "installed":
                    known.models = known.models[-1:]
                case "backed up":
                    known.backups += (what,)
        return known

    def _restart(self, known):
        """Has the agent start and score. Returns the seconds lost and the faults, and updates `known`."""
        name = f"after-{self._random.getrandbits(32):x}"
        with Service(self._site_file(name)) as agent:
            status = agent.wait_linked()
            missing_s = Counter({node: known.sent_s - s for node, s in _stored_s(agent.folder).items()})
            lost_s = [missing_s[node] - known.missing_s[node] for node in missing_s]
            with MqttNodes(self._broker.settings, topic=name) as radio:
                later = self._packets[known.sent_s + 1 :][: 3 * gateway.WINDOW_S]
                for batch in gateway.joined(later, gateway.WINDOW_S):
                    for block in batch:
                        radio.send(block)
            agent.wait_messages(status["last_seq"] + 1)
            ask(agent.folder, Request("commit"))
            said = agent.said
        checks = {
            "The store was set aside, or the agent logged an error": "ERROR" in said,
            f"More than {MOST_LOST_S} s of samples were lost": max(lost_s) > MOST_LOST_S,
            "The model is neither the old one nor the new": status["model"] not in known.models,
            "A kept recording does not open": not _recordings_open(agent.folder.path),
            "A backup is not whole": not self._backups_are_whole(known),
        } | _check_messages(known.published, list(map(json.loads, History(agent.folder.path).messages())))
        # A packet may be on the disk a moment before it is noted as sent.
        ahead_s = int(max(0, -min(lost_s)))
        known.sent_s += ahead_s
        known.missing_s = Counter({node: seconds + ahead_s for node, seconds in missing_s.items()})
        known.models = (status["model"],)
        return max(lost_s), [fault for fault, happened in checks.items() if happened]

    def _backups_are_whole(self, known):
        """One that was cut short may be absent."""
        for backup in {*self._card.glob("backup-*"), *(self._card / name for name in known.backups)}:
            try:
                with reading(backup / "store.sqlite") as database:
                    sound = database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
                    sound = sound and list(journal.read(database))
                files = [path for path in backup.rglob("*") if path.is_file()]
                if not (sound and _recordings_open(backup) and all(path.stat().st_size for path in files)):
                    return False
                load_site(backup / "site.yaml")
            except InputError:
                return False
        return True


def _stored_s(folder):
    stored = dict.fromkeys(gateway.SITE["nodes"], 0.0)
    with reading(folder.store) as database:
        batches = [record for record in journal.read(database) if isinstance(record, list)]
    for event in (event for batch in batches for event in batch if isinstance(event, Block)):
        stored[event.node] += (event.end_ns - event.t_ns) / NS_PER_S
    return stored


def _check_messages(published, stored):
    by_number = {(message["stream"], message["seq"]): message for message in stored}
    pairs = [(message, by_number.get((message["stream"], message["seq"]))) for message in published]
    return {
        "A published message is gone": any(other is None for _, other in pairs),
        "A `seq` was used twice": any(other and other["id"] != one["id"] for one, other in pairs),
        "A published message changed": any(other and other["id"] == one["id"] and other != one for one, other in pairs),
        "An `id` was used twice": len({message["id"] for message in stored}) < len(stored),
    }


def _recordings_open(folder):
    try:
        for path in folder.glob("[!.]*/*.npz"):
            with np.load(path) as arrays:
                dict(arrays)
    except Exception:  # zipfile and numpy raise many kinds
        return False
    return True
