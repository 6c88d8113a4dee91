import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click
from click.core import ParameterSource

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST_S = 3660 * _SECONDS["d"]
_OF_DAMAGE = {"damage_after", "growth", "at"}
_OF_STREAM = {"duration", "traffic", "every", "record", "loss"} | _OF_DAMAGE


def span(text: str) -> int:
    """Whole seconds."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip().lower())
    if not match or float(match[1]) * _SECONDS[match[2]] > _LONGEST_S:
        raise ValueError(f"{text!r} is not a time span of up to ten years; write it like 40s, 30m, 4h or 365d")
    return round(float(match[1]) * _SECONDS[match[2]])


@click.command(context_settings={"show_default": True})
@click.option("--out", required=True, type=Path, metavar="DIR", help="A new folder for recording.npz and site.yaml.")
@click.option("--start", default="2024-05-01", type=click.DateTime(), metavar="DATE", help="UTC; it sets the season.")
@click.option("--duration", default="2h", type=span)
@click.option("--traffic", default="trains", type=click.Choice(["trains", "road"]))
@click.option("--every", default="60s", type=span, help="One train, or one record of road traffic, in each such span.")
@click.option("--record", type=span, help="How much of each span is recorded.  [default: all]")
@click.option("--loss", type=click.IntRange(1, 95), help="Percent of the stiffness lost over 5 % of the span.")
@click.option("--damage-after", default="0s", type=span, help="From the start until the loss begins.")
@click.option("--growth", default="0s", type=span, help="How long the loss takes to grow.")
@click.option("--at", default=40, type=click.IntRange(3, 97), help="Where the loss is, in percent of the span.")
@click.option(
    "--case",
    type=click.Choice(["healthy", "DC1", "DC2", "DC3", "DC4", "DC5", "DC6"], case_sensitive=False),
    help="Instead of a stream, the crossings of Neves et al. (2021) at 1000 Hz.",
)
@click.option("--crossings", default=170, type=click.IntRange(1, 2000), help="How many, with --case.")
@click.option("--seed", default=0, type=click.IntRange(0), help="Of traffic, weather and noise; the bridge stays.")
def command(
    out: Path,
    start: datetime,
    duration: int,
    traffic: Literal["trains", "road"],
    every: int,
    record: int | None,
    loss: int | None,
    damage_after: int,
    growth: int,
    at: int,
    case: str | None,
    crossings: int,
    seed: int,
) -> None:
    """Simulate a 36 m bridge under trains or road traffic, healthy or damaged."""
    from firmware_bridge.errors import InputError
    from firmware_bridge.samples import NS_PER_S, rfc3339
    from trainer.output_folder import claim_folder
    from trainer.simulation.recordings import write_crossings, write_stream
    from trainer.simulation.stream import Damage, Scenario, simulate

    if not 2000 <= start.year < 2200:
        raise InputError(f"--start is in the year {start.year}; choose one from 2000 to 2199")
    start_s = int(start.replace(tzinfo=UTC).timestamp())
    if case:
        _refuse_any(_OF_STREAM, "has no effect with --case; leave one of them out")
        claim_folder(out)
        write_crossings(out, case, crossings, start_s, seed)
        click.echo(f"{out}: {crossings} crossings, {case}")
        return

    _refuse_any({"crossings"}, "needs --case; for a stream, set --duration")
    if loss is None:
        _refuse_any(_OF_DAMAGE, "needs a size of damage; add one, such as --loss 30")
    damage = Damage(loss / 100, damage_after, growth, at / 100) if loss else None
    scenario = Scenario(duration, start_s, traffic, every, record, damage, seed)
    claim_folder(out)
    with click.progressbar(simulate(scenario), scenario.takes, "Simulating", file=sys.stderr) as takes:
        write_stream(out, scenario, takes)
    state = f"damage from {rfc3339((start_s + damage_after) * NS_PER_S)}" if damage else "healthy"
    click.echo(f"{out}: {scenario.takes} records of {scenario.take_s} s, {state}")


def _refuse_any(names: set[str], problem: str) -> None:
    from firmware_bridge.errors import InputError

    for name in sorted(names):
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise InputError(f"--{name.replace('_', '-')} {problem}")
