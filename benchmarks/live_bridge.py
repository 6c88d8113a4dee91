"""The simulated railway bridge that the benchmarks of the running agent watch."""

from dataclasses import replace
from functools import cache

import msgspec
import yaml

from edge_agent.pipeline.settings import Monitoring
from edge_agent.storage.model_folder import make_model, save_model
from firmware_bridge.samples import NS_PER_S, Block
from trainer.baseline.training import train
from trainer.simulation.stream import FIRST_OF_MAY_2024_S, Scenario, simulate

YEAR_S = 365 * 86400
BASELINE = Scenario(YEAR_S, every_s=97 * 3600, record_s=40)
START_S = FIRST_OF_MAY_2024_S + YEAR_S
SITE = BASELINE.site() | {"site": "bench"}


@cache
def model():
    """The default network and the whole detector. More iterations would change its weights, but not its cost."""
    takes = [take.events() for take in simulate(BASELINE)]
    return train(msgspec.convert(SITE, Monitoring), lambda: takes, max_iterations=2).model


def write_site(folder, **keys):
    """With `groups`, each has a copy of the model, with its own graphs."""
    description = SITE | {"model": "model"} | keys
    site = msgspec.convert({key: description[key] for key in SITE.keys() | keys.keys() & {"groups"}}, Monitoring)
    trained, groups, graphs = model().groups["all"], {}, {}
    for group in site.group_nodes:
        predictors = tuple(replace(one, graph=f"{group}-{one.graph}") for one in trained.predictors)
        groups[group] = replace(trained, predictors=predictors)
        graphs |= {f"{group}-{name}": graph for name, graph in model().files.items() if name.endswith(".onnx")}
    save_model(make_model(site, groups, graphs), folder / "model", {})
    (folder / "site.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
    return folder / "site.yaml"


def seconds(takes):
    """For each second a packet from each node, and the temperature at the start of each take."""
    for take in takes:
        temperature, *blocks = take.events()
        for second in range(len(take.samples) // 64):
            t_ns, rows = take.t_ns + second * NS_PER_S, slice(second * 64, second * 64 + 64)
            packets = [Block(block.node, t_ns, block.rate_hz, block.samples[rows]) for block in blocks]
            yield packets if second else [temperature, *packets]
