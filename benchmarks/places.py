"""Places and least losses against the simulated railway bridge: python -m benchmarks.places

The simulator shares no code with the beam that is fitted. Only its bending is weakened by a crack.
"""

import copy
from dataclasses import replace

import msgspec
import numpy as np

from edge_agent.pipeline.events import Silence
from edge_agent.pipeline.least_loss import least_losses
from edge_agent.pipeline.messages import Result
from edge_agent.pipeline.pipeline import Pipeline
from edge_agent.pipeline.settings import Monitoring
from trainer.baseline.training import train
from trainer.simulation.skidtrask import LENGTH_M
from trainer.simulation.stream import Damage, Scenario, simulate
from trainer.simulation.weather import DAY_S

POSITIONS, LOSSES = (0.075, 0.175, 0.325, 0.525, 0.675, 0.825), (0.05, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.55, 0.7, 0.85)
BASELINE = Scenario(365 * DAY_S, every_s=12 * 3600, record_s=40)
LATER = replace(BASELINE, duration_s=15 * DAY_S, start_s=BASELINE.start_s + 365 * DAY_S)  # 30 passages


def results(pipeline, damage):
    pipeline = copy.deepcopy(pipeline)
    events = (event for take in simulate(replace(LATER, damage=damage)) for event in (*take.events(), Silence()))
    return [outcome.message for outcome in pipeline.feed(list(events)) if isinstance(outcome.message, Result)]


def main():
    site = msgspec.convert(BASELINE.site() | {"predictor": {"kind": "linear"}}, Monitoring)
    baseline = [take.events() for take in simulate(BASELINE)]
    model = train(site, lambda: baseline).model
    along, pipeline = least_losses(site, model), Pipeline(site, model)
    print("At (m) | Least loss stated (%) | Least that alarmed (%) | Places at that loss | Places at 55 %")
    for at in POSITIONS:
        stated = min(along, key=lambda place: abs(place.at_m - at * LENGTH_M)).loss_percent
        found, places = np.nan, []
        for loss in LOSSES:
            run = results(pipeline, Damage(loss, at=at))
            if any(result.state == "alarm" for result in run):
                found, places = 100 * loss, run[-1].places
                break
        told = [
            ", ".join(f"{place.kind} {place.from_m:g} to {place.to_m:g}" for place in each) or "none"
            for each in (places, results(pipeline, Damage(0.55, at=at))[-1].places)
        ]
        print(f"{at * LENGTH_M:.1f} | {stated} | {found:.0f} |", " | ".join(told), flush=True)


if __name__ == "__main__":
    main()
