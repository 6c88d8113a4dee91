"""The hub file."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal
from urllib.parse import parse_qs, urlsplit

import yaml

from edge_agent.config_file import load_config
from edge_agent.pipeline.settings import check_range
from edge_agent.site import Position
from edge_agent.yaml_nodes import compose
from firmware_bridge.errors import InputError, SettingError
from firmware_bridge.links.broker import Broker, is_loopback
from firmware_bridge.nodes import Settings
from spanward.archive.arrival import NAME

_ALARM_CAUSES = ("change", "peak", "attention")
_MONTH_S = 30 * 86400


class _Address(Settings, frozen=True):
    url: str | None = None
    url_file: Path | None = None  # for a URL that is itself the secret

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_file is None):
            raise ValueError("needs either url or url_file; give one of them")

    def read_url(self) -> str:
        try:
            return self.url_file.read_text("utf-8-sig").strip() if self.url_file else self.url or ""
        except (OSError, UnicodeError) as error:
            problem = getattr(error, "strerror", "it is not UTF-8 text")
            raise InputError(f"{self.url_file}: {problem}; check url_file, and that the hub may read it") from None


class CallRoute(_Address, frozen=True):
    """Who is called, about what, and when."""

    sites: tuple[str, ...] = ()  # all by default
    causes: tuple[
        Literal["alarm", "change", "peak", "attention", "silence", "duplicate_site", "broker_lost", "certificate"], ...
    ] = ()
    after_s: float = 0.0  # without an acknowledgement
    repeat_s: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.after_s <= _MONTH_S and (self.repeat_s is None or 1 <= self.repeat_s <= _MONTH_S)):
            raise ValueError(f"is out of range; use 0 to {_MONTH_S} for after_s, and 1 to {_MONTH_S} for repeat_s")

    @property
    def after_ms(self) -> int:
        return round(self.after_s * 1000)

    def takes(self, site: str | None, cause: str, is_alarm: bool) -> bool:
        """An alarm whose cause is not known goes by every route that takes any alarm."""
        names = {cause}
        if is_alarm:
            names |= {"alarm"} if cause in _ALARM_CAUSES else {"alarm", *_ALARM_CAUSES}
        takes_site = not self.sites or site is None or site in self.sites
        return takes_site and not (self.causes and names.isdisjoint(self.causes))


class Webhook(_Address, frozen=True):
    section: ClassVar[str] = "webhook"
    token_file: Path | None = None  # sent as a bearer token
    ca_file: Path | None = None

    def read_url(self) -> str:
        url = super().read_url()
        try:
            parts = urlsplit(url)
            private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
            sound = private and parts.hostname and parts.port != 0 and "@" not in parts.netloc
        except ValueError:
            sound = False
        if not (sound and url.isascii() and url.isprintable() and " " not in url):
            remedy = "write it as https://host/path; http:// is for this machine only, and a secret goes in token_file"
            raise InputError(f"{self.url_file or self.section + '.url'} is not a usable URL; {remedy}")
        return url


class HeartbeatUrl(Webhook, frozen=True):
    section: ClassVar[str] = "heartbeat"
    every_s: float = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("heartbeat.every_s", self.every_s, 0.1, 86400)


class HubSettings(Settings, frozen=True):
    broker: Broker
    database: Path | None = None  # an SQLite file
    postgresql: str | None = None  # a URL
    signing_key_file: Path | None = None
    notify: tuple[CallRoute, ...] = ()
    pages_url: str | None = None  # where people reach `spanward serve`, for the link in a call
    webhook: Webhook | None = None
    heartbeat: HeartbeatUrl | None = None
    silence_s: float = 900.0
    exports_mb: float = 2000.0  # of fetched periods and baselines in the database
    expected: tuple[str, ...] = ()  # sites that count as silent even if they were never heard
    retired: tuple[str, ...] = ()  # sites that do not
    positions: dict[str, Position] | None = None  # for the map, in place of those in the site files
    metrics_port: int | None = None

    def __post_init__(self) -> None:
        check_range("silence_s", self.silence_s, 1, _MONTH_S)
        check_range("exports_mb", self.exports_mb, 0, 1e7)
        if self.pages_url is not None and not self.pages_url.startswith(("https://", "http://")):
            raise SettingError("pages_url", "is not a web address; write it as https://host")
        if self.metrics_port is not None:
            check_range("metrics_port", self.metrics_port, 1, 65535)
        routes = ((f"notify.{at}.sites", route.sites) for at, route in enumerate(self.notify))
        for key, sites in ("expected", self.expected), ("retired", self.retired), *routes:
            for site in sites:
                if not NAME.fullmatch(site):
                    raise SettingError(key, f"names {site!r}; spell each site as its site file does")
        if self.postgresql is not None:
            self._check_postgresql(self.postgresql)

    def _check_postgresql(self, url: str) -> None:
        if self.database:
            raise SettingError("postgresql", "is set beside database; keep one of them")
        try:
            parts = urlsplit(url)
            sound = url.startswith(("postgresql://", "postgres://")) and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise SettingError("postgresql", "is not a PostgreSQL URL; write it as postgresql://user@host/database")
        if parts.password or "password=" in parts.query:
            raise SettingError(
                "postgresql", "has a password in it; put that in a password file, and add ?passfile=FILE"
            )
        for file in map(Path, parse_qs(parts.query).get("passfile", ())):
            with suppress(OSError):
                if file.stat().st_mode & 0o077:
                    remedy = "give it to the hub's user, with mode 600"
                    raise SettingError(
                        "postgresql", f"names {file}, which is ignored since others may use it; {remedy}"
                    )
        if not self.broker.speaks_5:
            raise SettingError("broker.version", "is 3.1.1, but hubs on PostgreSQL share their load through MQTT 5")


def is_hub_file(path: Path) -> bool:
    """By its `broker` key alone: the loader of that kind then says what is wrong with the rest."""
    node = compose(path)
    return isinstance(node, yaml.MappingNode) and any(key.value == "broker" for key, _ in node.value)


def load_hub(path: Path) -> tuple[HubSettings, Path | str]:
    """The settings, and the place of the database."""
    settings = load_config(path, HubSettings)
    if settings.database and {"postgres:", "postgresql:"} & set(settings.database.parts):
        raise InputError(f"{path}: database names an SQLite file; put a URL under the key postgresql")
    return settings, settings.postgresql or settings.database or path.parent / "hub.db"
