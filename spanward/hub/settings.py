"""The hub file."""

from pathlib import Path
from urllib.parse import urlsplit

from edge_agent.config_file import load_config
from edge_agent.pipeline.settings import check_range
from edge_agent.site import Position
from firmware_bridge.errors import InputError, SettingError
from firmware_bridge.links.broker import Broker, is_loopback
from firmware_bridge.nodes import Settings
from spanward.archive.arrival import NAME


class Webhook(Settings, frozen=True):
    url: str | None = None
    url_file: Path | None = None  # for a URL that is itself the secret
    token_file: Path | None = None  # sent as a bearer token
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_file is None):
            raise SettingError("webhook", "needs either url or url_file; give one of them")

    def read_url(self) -> str:
        url = self.url_file.read_text("utf-8-sig").strip() if self.url_file else self.url or ""
        try:
            parts = urlsplit(url)
            private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
            sound = private and parts.hostname and parts.port != 0 and "@" not in parts.netloc
        except ValueError:
            sound = False
        if not (sound and url.isascii() and url.isprintable() and " " not in url):
            remedy = "write it as https://host/path; http:// is for this machine only, and a secret goes in token_file"
            raise InputError(f"{self.url_file or 'webhook.url'} is not a usable URL; {remedy}")
        return url


class HubSettings(Settings, frozen=True):
    broker: Broker
    database: Path | None = None  # an SQLite file
    postgresql: str | None = None  # a URL
    signing_key_file: Path | None = None
    webhook: Webhook | None = None
    silence_s: float = 900.0
    expected: tuple[str, ...] = ()  # sites that count as silent even if they were never heard
    retired: tuple[str, ...] = ()  # sites that do not
    positions: dict[str, Position] | None = None  # for the map, in place of those in the site files
    metrics_port: int | None = None

    def __post_init__(self) -> None:
        check_range("silence_s", self.silence_s, 1, 30 * 86400)
        if self.metrics_port is not None:
            check_range("metrics_port", self.metrics_port, 1, 65535)
        for key, sites in ("expected", self.expected), ("retired", self.retired):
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
        if not self.broker.speaks_5:
            raise SettingError("broker.version", "is 3.1.1, but hubs on PostgreSQL share their load through MQTT 5")


def load_hub(path: Path) -> tuple[HubSettings, Path | str]:
    """The settings, and the place of the database."""
    settings = load_config(path, HubSettings)
    if settings.database and {"postgres:", "postgresql:"} & set(settings.database.parts):
        raise InputError(f"{path}: database names an SQLite file; put a URL under the key postgresql")
    return settings, settings.postgresql or settings.database or path.parent / "hub.db"
