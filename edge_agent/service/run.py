"""The agent's life: from the lock on its folder to SIGTERM, through a corrupt store if need be."""

import logging
import signal
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from edge_agent.service.agent import Agent
from edge_agent.site import Site
from edge_agent.storage.models import load_checked
from edge_agent.storage.salvage import set_aside
from edge_agent.storage.schema import is_corruption
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.errors import InputError
from firmware_bridge.timing.clock import Clock

log = logging.getLogger(__name__)


def check(site: Site, site_file: Path) -> None:
    """What a restart would refuse, without touching the state folder."""
    _check_links(site, site_file)
    if site.model and site.model.exists():
        load_checked(site.model, site)


def run(site: Site, site_file: Path) -> None:
    _check_links(site, site_file)
    signals: list[int] = []
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda received, _: signals.append(received))
    notices: list[str] = []
    folder, tried_reserve = StateFolder(site.state_dir), False
    with folder.locked():
        while not signals:
            try:
                _serve(site, notices, lambda: bool(signals))
            except sqlite3.Error as error:
                # A second corrupt store in a run means a failing disk, which new stores would only fill.
                if is_corruption(error) and not notices:
                    aside = set_aside(folder)
                    notices.append(f"the store was corrupt ({error}) and is set aside in {aside}; check the disk")
                    log.error("%s", notices[-1])
                elif tried_reserve or not folder.reserve.exists():
                    raise OSError(f"{folder.store}: {error}; check the disk and its free space") from error
                else:
                    # SQLite needs room even to open a store.
                    folder.reserve.unlink()
                    tried_reserve = True


def _serve(site: Site, notices: list[str], stopping: Callable[[], bool]) -> None:
    with ExitStack() as resources:
        agent = Agent(site, resources, Clock())
        agent.reporter.notices += notices
        agent.start()
        while not stopping():
            agent.step()
            agent.wait()
        agent.stop()


def _check_links(site: Site, site_file: Path) -> None:
    if not site.sources:
        example = "sources: [{type: serial, port: /dev/ttyUSB0, protocol: microstrain}]"
        raise InputError(f"{site_file}: has no sources, so the agent would hear nothing; add one, as in {example}")
    for broker in site.brokers:
        broker.check_files()
