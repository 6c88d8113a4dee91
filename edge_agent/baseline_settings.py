"""The `baseline` section of a site file: what training learns from, and which modes it tracks."""

from msgspec import field

from edge_agent.pipeline.period import Period
from edge_agent.pipeline.settings import Monitoring, check_range
from firmware_bridge.errors import SettingError

MOST_MODES = 16


class BaselineSettings(Period, frozen=True):
    grow: bool = True  # train on the gateway through its first year
    leave_out: dict[str, Period] = field(default_factory=dict)  # by name
    keep_channels: tuple[str, ...] = ()  # that are sound, though far livelier than all the others
    modes_hz: tuple[float, ...] | dict[str, tuple[float, ...]] = ()  # for every group, or by group

    def group_modes_hz(self, group: str) -> tuple[float, ...]:
        return self.modes_hz.get(group, ()) if isinstance(self.modes_hz, dict) else self.modes_hz

    def check(self, site: Monitoring) -> None:
        self.interval("baseline.")
        for name, period in self.leave_out.items():
            if period == Period():
                raise SettingError(f"baseline.leave_out.{name}", "has no dates; give `from`, `until` or both")
            period.interval(f"baseline.leave_out.{name}.")
        for channel in self.keep_channels:
            if channel not in site.channels:
                raise SettingError("baseline.keep_channels", f"names {channel!r}; use {', '.join(site.channels)}")
        for group in self.modes_hz if isinstance(self.modes_hz, dict) else site.group_nodes:
            if group not in site.group_nodes:
                raise SettingError("baseline.modes_hz", f"names the group {group!r}; use {', '.join(site.group_nodes)}")
            if len(named_hz := self.group_modes_hz(group)) > MOST_MODES:
                raise SettingError("baseline.modes_hz", f"lists {len(named_hz)} modes; list at most {MOST_MODES}")
            for hz in named_hz:
                check_range("baseline.modes_hz", hz, 0.05, site.rate_hz / 2)
