"""A simulated bridge, and the stored model of its May 2024."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.pipeline.messages import Alarm, Result
from edge_agent.replay import replay
from edge_agent.site import load_site
from edge_agent.storage.model_folder import load_model
from firmware_bridge.samples import NS_PER_S, Block
from trainer.simulation.stream import FIRST_OF_MAY_2024_S, Damage, Scenario, simulate

STORED = Path(__file__).parent / "stored"
SITE = load_site(STORED / "site.yaml")
EVERY_S = 4 * 3600
START_NS = FIRST_OF_MAY_2024_S * NS_PER_S


@cache
def model():
    return load_model(STORED / "model", SITE)


def site(**changes):
    return msgspec.structs.replace(SITE, **changes)


@cache
def passages(count, loss=0.0, day=10, seed=0):
    """A year after the baseline, so traffic and weather are new."""
    start_s, damage = FIRST_OF_MAY_2024_S + (365 + day) * 86400, Damage(loss) if loss else None
    return tuple(simulate(Scenario(count * EVERY_S, start_s, every_s=EVERY_S, record_s=40, damage=damage, seed=seed)))


def spoilt(takes, spoil):
    """`spoil` changes the samples of a take in place. The south node has columns 3 to 5."""
    copies = [replace(take, samples=take.samples.copy()) for take in takes]
    for take in copies:
        spoil(take.samples)
    return copies


def watch(takes, settings=SITE, with_model=True):
    return split(replay(settings, [take.events() for take in takes], model() if with_model else None))


def split(messages):
    messages = list(messages)
    return [m for m in messages if isinstance(m, Result)], [m for m in messages if isinstance(m, Alarm)]


def packets(block, cuts):
    edges = [0, *sorted(cut for cut in cuts if 0 < cut < len(block.samples)), len(block.samples)]
    return [
        replace(block, t_ns=block.t_ns + round(a * NS_PER_S / block.rate_hz), samples=block.samples[a:b])
        for a, b in pairwise(edges)
    ]


def noise(node, start_s, length_s, rate_hz=64):
    samples = np.random.default_rng(round(start_s)).normal([0, 0, 9.8], 0.01, (round(length_s * rate_hz), 3))
    return Block(node, START_NS + round(start_s * NS_PER_S), rate_hz, samples.astype(np.float32))
