"""What the agent's own pipeline makes of a recording with default settings: its passages and its faulty channels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import too_short
from edge_agent.pipeline.messages import Fault
from edge_agent.pipeline.quality.diagnosis import diagnose, levels_of
from edge_agent.pipeline.settings import MAX_GROUP_CHANNELS, Filter, Monitoring, Predictor, Segments
from firmware_bridge.nodes import Node
from firmware_bridge.samples import NS_PER_S
from trainer.baseline.passes import segments
from trainer.baseline.survey import LEAST_SEGMENTS
from trainer.inspection.contents import Contents

USUAL_RATE_HZ = 64
# With room for a few that the trainer rejects.
ENOUGH_SEGMENTS = LEAST_SEGMENTS * 3 // 2
_WINDOWS_S = (120, 60, 30, 20, 15, 10, 8, 6, 5, 4, 3, 2.5, 2)
_BRIDGED_GAP_S = 2.0


@dataclass
class Examination:
    site: Monitoring  # in the segment mode that suits the recording
    passages_ns: list[tuple[int, int]]
    segments: int = 0  # of the group that has fewest
    faults: dict[Fault, float] = field(default_factory=dict)  # with the share of the segments that show each


def examine(contents: Contents) -> Examination:
    site = _site(contents)
    if not contents.vibration or sum(end - start for start, end in contents.runs_ns()) < _WINDOWS_S[-1] * NS_PER_S:
        return Examination(site, [])
    found = [(group, one.t_ns, one.end_ns) for group, one in segments(site, map(list, contents.blocks()))]
    first_group = next(iter(site.group_nodes))
    passages_ns = [(start, end) for group, start, end in found if group == first_group]
    site = replace(site, segments=_segmenting(contents, len(passages_ns)))
    # A short window of a slow sensor must still hold several times the predictor's lags.
    lags = min(site.predictor.lags, max(int(site.segments.window_s * site.rate_hz / 4), 1))
    findings = Examination(replace(site, predictor=Predictor(lags=lags)), passages_ns)
    _check_sensors(contents, findings)
    return findings


def _site(contents: Contents) -> Monitoring:
    rate_hz = max(min(USUAL_RATE_HZ, round(contents.slowest_hz)), 1)
    # The usual cut-off is a tenth of the usual rate.
    band = Filter() if rate_hz >= USUAL_RATE_HZ / 2 else Filter(cutoff_hz=rate_hz / 10)
    nodes = {node: Node(contents.naming.nodes[node]) for node in contents.heard}
    return Monitoring("recording", rate_hz, "m/s2", nodes, groups=_groups(nodes), filter=band)


def _groups(nodes: dict[str, Node]) -> dict[str, tuple[str, ...]] | None:
    groups: list[list[str]] = [[]]
    for name, node in nodes.items():
        if sum(len(nodes[member].channels) for member in groups[-1]) + len(node.channels) > MAX_GROUP_CHANNELS:
            groups.append([])
        groups[-1].append(name)
    return {f"group{number}": tuple(group) for number, group in enumerate(groups, 1)} if len(groups) > 1 else None


def _segmenting(contents: Contents, passages: int) -> Segments:
    runs_s = np.diff(contents.runs_ns(_BRIDGED_GAP_S)).ravel() / NS_PER_S
    # Lost packets would cut a capture in two.
    whole = len(contents.runs_ns()) < 1.2 * len(runs_s)
    if whole and len(runs_s) >= ENOUGH_SEGMENTS and np.median(runs_s) <= Segments().window_s:
        return Segments("capture")
    if passages >= ENOUGH_SEGMENTS:
        return Segments("passage")
    fitting = (length for length in _WINDOWS_S if (runs_s // length).sum() >= ENOUGH_SEGMENTS)
    return Segments("window", next(fitting, _WINDOWS_S[-1]))


def _check_sensors(contents: Contents, findings: Examination) -> None:
    site = findings.site
    layouts = {group: Layout.of(site, group) for group in site.group_nodes}
    counts = Counter(dict.fromkeys(layouts, 0))
    shown: dict[str, Counter[Fault]] = defaultdict(Counter)
    for group, segment in segments(site, map(list, contents.blocks())):
        if not too_short(site, segment):
            counts[group] += 1
            faults = diagnose(segment, levels_of(segment), layouts[group], None)
            # What gravity reads differs a little from segment to segment, and is one fault all the same.
            shown[group].update(replace(f, detail="gravity is not 1 g") if f.kind == "unit" else f for f in faults)
    findings.segments = min(counts.values())
    findings.faults = {fault: count / counts[group] for group in shown for fault, count in shown[group].items()}
