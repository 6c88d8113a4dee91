"""Results that hold strain alone, as on a site with no accelerometer. They count fatigue, and cannot tell a change."""

from dataclasses import dataclass

from msgspec.structs import replace

from edge_agent.pipeline.messages import Fault, Result, State, message_id
from edge_agent.pipeline.settings import Monitoring
from edge_agent.pipeline.states import Facts, state_of
from edge_agent.pipeline.traffic.gauges import Gauges
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, rfc3339


@dataclass
class GaugeGroup:
    site: Monitoring
    gauges: Gauges
    faults: tuple[Fault, ...] = ()  # of the last window
    state: State = "learning"

    def results(self, last: bool) -> list[Result]:
        """Of each window that every gauge has passed, or that has waited long enough. `last` ends all waits."""
        site, found = self.site, []
        length_s = site.segments.max_s if site.segments.mode == "capture" else site.segments.window_s
        while (t_ns := self.gauges.first_ns) is not None:
            end_ns, newest = t_ns + round(length_s * NS_PER_S), [each or t_ns for each in self.gauges.newest_ns]
            if not last and min(newest) < end_ns and max(newest) < end_ns + site.max_lateness_s * NS_PER_S:
                break
            found.append(self._result(t_ns, end_ns, last and max(newest) <= end_ns))
        return found

    def remainder(self) -> list[Result]:
        """On a site with accelerometers: the damage after the last segment of a recording, which has no state."""
        if (t_ns := self.gauges.first_ns) is None and (t_ns := self.gauges.counted_ns) is None:
            return []
        found = self._result(t_ns, max(each or t_ns for each in self.gauges.newest_ns) + 1, last=True)
        found = replace(found, state="no_data", reason="it holds only the strain after the last segment", faults=())
        return [found] if any(each.fatigue_damage for each in found.strain.values()) else []

    def _result(self, t_ns: int, end_ns: int, last: bool) -> Result:
        site, group, last_ns = self.site.site, next(iter(self.site.group_nodes)), self.gauges.last_ns(end_ns)
        strain, self.faults = self.gauges.take(t_ns, end_ns, last)
        counted = any(each.recorded_s for each in strain.values())
        self.state = state_of(Facts(judged=counted, faulty=bool(self.faults), model=False))
        return Result(
            site=site,
            group=group,
            id=message_id(site, group, "strain", t_ns),
            start=rfc3339(t_ns),
            end=rfc3339(last_ns),
            clock="relative" if t_ns < YEAR_2000_NS else "synced",
            state=self.state,
            reason="strain gauges alone cannot show a change",
            faults=self.faults,
            strain=strain,
        )
