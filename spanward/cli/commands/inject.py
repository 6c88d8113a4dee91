import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions


@click.command()
@click.argument("site_file", metavar="SITE.yaml", type=Path)
@click.argument("recordings", metavar="RECORDING...", type=Path, nargs=-1, required=True)
@click.option("--out", required=True, type=Path, metavar="DIR", help="A new folder, which is then a recording.")
@click.option("--case", type=click.Choice(["DC1", "DC2", "DC3", "delay", "smoothing"], case_sensitive=False))
@click.option("--stretch", type=click.FloatRange(1, 2), help="Instead of a case: 1.02 lowers every frequency by 2 %.")
@click.option("--gain", type=click.FloatRange(0.01, 100), help="Instead of a case: a factor on the amplitude.")
@click.option("--node", "nodes", multiple=True, help="Change only this node; may be repeated.  [default: all]")
@reading_options
def command(
    site_file: Path,
    recordings: tuple[Path, ...],
    out: Path,
    case: str | None,
    stretch: float | None,
    gain: float | None,
    nodes: tuple[str, ...],
    reading: "ReadOptions",
) -> None:
    """Copy healthy recordings with artificial damage in each segment, to try a model on.

    \b
    DC1        5 % slower, 1.2 times as large
    DC2        10 % slower, 1.1 times as large
    DC3        10 % slower, 1.3 times as large
    delay      no damage: one sample late (needs --node)
    smoothing  no damage: as smooth as linear interpolation makes it
    """
    from edge_agent.recorded import read_batches
    from edge_agent.site import load_site
    from firmware_bridge.errors import InputError
    from trainer.evaluation.injection import CONTROLS, DAMAGE, stretched, write_injected
    from trainer.output_folder import claim_folder

    if bool(case) == bool(stretch or gain):
        raise InputError("say what to inject: either --case, or --stretch and/or --gain")
    for name, value in ("--stretch", stretch), ("--gain", gain):
        if value and math.isnan(value):
            raise InputError(f"{name} is {value}; give a number")
    site = load_site(site_file)
    if unknown := [node for node in nodes if node not in site.nodes]:
        raise InputError(f"--node is {unknown[0]!r}, which {site_file} does not have; use {', '.join(site.nodes)}")
    changed = set(nodes or site.nodes)
    if case == "delay" and changed == set(site.nodes):
        raise InputError("a delay of every node changes nothing between them; name one of several with --node")
    change = (DAMAGE | CONTROLS)[case] if case else partial(stretched, stretch=stretch or 1, gain=gain or 1)
    claim_folder(out)
    count = write_injected(out, site, partial(read_batches, site, recordings, reading), changed, change)
    click.echo(f"{out}: changed {count} {site.segments.mode}s of {', '.join(sorted(changed))}")
