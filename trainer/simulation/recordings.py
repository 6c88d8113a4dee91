"""Simulations on disk: `recording.npz`, and a `site.yaml` that is enough to train on it and replay it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import yaml

from firmware_bridge.recordings.plain import write_plain
from firmware_bridge.samples import NS_PER_S
from trainer.simulation import deck, skidtrask
from trainer.simulation.stream import NODES, TRACK, Scenario, SimulatedRecord


def write_stream(out: Path, scenario: Scenario, takes: Iterable[SimulatedRecord]) -> None:
    with write_plain(
        out / "recording.npz", [name for names in NODES.values() for name in names], "temperature"
    ) as file:
        for take in takes:
            file.write(take.t_ns, deck.RATE_HZ, take.samples, take.celsius)
    _write_site(out, scenario.site())


def write_crossings(out: Path, case: str, count: int, start_s: int, seed: int) -> None:
    """Crossings of case study I at 1000 Hz, a minute apart."""
    rng = np.random.default_rng([seed, start_s, list(skidtrask.CASES).index(case)])
    records = skidtrask.record_crossings(skidtrask.CASES[case], TRACK, skidtrask.paper_conditions(count, rng))
    # From the same healthy crossings every time, or the level of the noise would give the damage away.
    typical = skidtrask.paper_conditions(20, np.random.default_rng(0))
    noise_m_s2 = skidtrask.fixed_noise_m_s2(skidtrask.record_crossings(skidtrask.HEALTHY, TRACK, typical))
    with write_plain(out / "recording.npz", skidtrask.CHANNELS) as file:
        for minute, record in enumerate(skidtrask.with_noise(records, noise_m_s2, rng)):
            file.write((start_s + 60 * minute) * NS_PER_S, skidtrask.RATE_HZ, record)
    _write_site(out, skidtrask.SITE)


def _write_site(out: Path, site: Mapping[str, object]) -> None:
    (out / "site.yaml").write_text(yaml.safe_dump(site, sort_keys=False, default_flow_style=None), encoding="utf-8")
