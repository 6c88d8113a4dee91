"""The site file: what decides the results, and what the service needs around that."""

import re
from pathlib import Path

import msgspec

from edge_agent.baseline_settings import BaselineSettings
from edge_agent.config_file import load_config
from edge_agent.pipeline.settings import Monitoring, check_range
from firmware_bridge.errors import SettingError
from firmware_bridge.links.broker import Broker
from firmware_bridge.nodes import Settings
from firmware_bridge.sources import Source, check_sources

MB = 1_000_000
_MESSAGE_DAYS = 90
_DEFAULT_STATE_DIR = Path("state")  # beside the site file

_STALE_S, _TRIGGERED_STALE_S = 60.0, 86400.0


class Storage(Settings, frozen=True):
    raw_mb: float = 4000.0  # the ring of raw input
    messages_mb: float | None = None  # results and alarms; by default enough for 90 days, and at least 500
    baseline_mb: float = 2000.0
    alarms_mb: float = 200.0  # their waveforms
    keep_free_mb: float = 200.0  # with less on the disk, the ring stops growing


class Timing(Settings, frozen=True):
    silence_s: float = 10.0  # closes the open segment
    settle_s: float = 3.0  # for stragglers, after a node's first packet
    clock_step_s: float = 30.0  # of samples from the past, before they count as the present
    stale_s: float | None = None  # without samples, before `no_data`; see `Site.stale_s`
    status_s: float = 300.0  # a change is sent at once


class Metrics(Settings, frozen=True):
    port: int = 9464
    host: str = "127.0.0.1"


class Remote(Settings, frozen=True):
    keys: tuple[str, ...] = ()  # whose signed commands are obeyed
    transfer_mb: float = 100.0  # the largest model or export

    def __post_init__(self) -> None:
        check_range("remote.transfer_mb", self.transfer_mb, 0.01, 1000)
        for at, key in enumerate(self.keys):
            if not re.fullmatch(r"ed25519:[A-Za-z0-9_-]{43}", key):
                raise SettingError(
                    f"remote.keys.{at}", "is not a public key; give the line that `spanward key new` printed"
                )


class Position(Settings, frozen=True):
    """In degrees, north and east."""

    latitude: float
    longitude: float

    def __post_init__(self) -> None:
        check_range("position.latitude", self.latitude, -90, 90)
        check_range("position.longitude", self.longitude, -180, 180)


class Site(Monitoring, frozen=True):
    position: Position | None = None  # for the fleet's map
    sources: tuple[Source, ...] = ()
    uplink: Broker | None = None
    remote: Remote = Remote()
    model: Path | None = None
    state_dir: Path = _DEFAULT_STATE_DIR
    baseline: BaselineSettings = msgspec.field(default_factory=BaselineSettings)
    storage: Storage = Storage()
    timing: Timing = Timing()
    metrics: Metrics | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sources(self.sources, self.nodes, self.gauge_nodes)
        self.baseline.check(self)
        for name, size_mb in msgspec.structs.asdict(self.storage).items():
            if size_mb is not None:
                check_range(f"storage.{name}", size_mb, 1, 100_000_000)
        for name, seconds in msgspec.structs.asdict(self.timing).items():
            if seconds is not None:
                check_range(f"timing.{name}", seconds, 0.1, 7 * 86400)
        if self.metrics:
            check_range("metrics.port", self.metrics.port, 1, 65535)

    @property
    def monitoring(self) -> Monitoring:
        return Monitoring(**{name: getattr(self, name) for name in Monitoring.__struct_fields__})

    def stale_s(self, linked: bool = True) -> float:
        """Triggered nodes send nothing between trains, and a branch line may have none all day."""
        return self.timing.stale_s or (_TRIGGERED_STALE_S if linked and self.segments.mode == "capture" else _STALE_S)

    @property
    def brokers(self) -> list[Broker]:
        return [link for link in (*self.sources, self.uplink) if isinstance(link, Broker)]

    @property
    def messages_bytes(self) -> int:
        if self.storage.messages_mb is not None:
            return round(self.storage.messages_mb * MB)
        per_day = 86400 / (self.segments.window_s if self.segments.mode == "window" else 60)
        one_of_each_group = sum(2000 + 200 * len(self.group_channels(group)) for group in self.group_nodes)
        return max(round(_MESSAGE_DAYS * per_day * (one_of_each_group + 400 * len(self.strain))), 500 * MB)


def load_site(path: Path) -> Site:
    site = load_config(path, Site)
    if site.state_dir is _DEFAULT_STATE_DIR:
        return msgspec.structs.replace(site, state_dir=path.parent / site.state_dir)
    return site
