"""All the checks, in the order in which one would mend things."""

import numpy as np

from edge_agent.admin.doctor import gateway
from edge_agent.admin.doctor.findings import DoctorReport
from edge_agent.admin.doctor.listening import Observations
from edge_agent.admin.doctor.signals import NodeChecks, mounting
from edge_agent.admin.doctor.synchrony import synchrony
from edge_agent.site import Site
from firmware_bridge.links.health import NodeHealth
from firmware_bridge.samples import rfc3339
from firmware_bridge.timing.clock import Clock


def examine(site: Site, hearing: Observations, listened_s: float, clock: Clock) -> DoctorReport:
    findings = list(gateway.links(site, hearing))
    kept_s = 0 if hearing.is_full else listened_s
    with np.errstate(all="ignore"):
        for name in site.nodes:
            blocks, health = hearing.blocks.get(name, []), hearing.nodes.get(name, NodeHealth())
            findings += NodeChecks(site, name, blocks, health, hearing.ended_ns).run(kept_s)
        for group in site.group_nodes if site.nodes else ():
            findings += [*mounting(site, group, hearing.blocks), *synchrony(site, group, hearing.blocks)]
    findings += gateway.gauges(site, hearing)
    findings += [*gateway.thermometer(site, hearing), gateway.clock(clock), *gateway.certificates(site, clock.now_ns())]
    findings += [gateway.disk(site, hearing), gateway.model(site)]
    passed = all(finding.verdict != "fail" for finding in findings)
    return DoctorReport(site.site, rfc3339(hearing.ended_ns), listened_s, passed, findings)
