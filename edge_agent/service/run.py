"""The agent's life: from the lock on its folder to SIGTERM, through a corrupt or removed store if need be."""

import logging
import signal
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from edge_agent.service.agent import Agent
from edge_agent.site import MB, Site
from edge_agent.storage.models import load_checked
from edge_agent.storage.salvage import move_aside, set_aside
from edge_agent.storage.schema import is_corruption
from edge_agent.storage.state_folder import CORRUPT, OLD_BASELINE, Displaced, StateFolder
from firmware_bridge.atomic import sync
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
    folder, rescued = StateFolder(site.state_dir), None
    while rescued or not signals:
        with folder.locked():
            if rescued:
                _put_in_place(rescued, folder, site)
            rescued = _serve_through_faults(site, notices, lambda: bool(signals))


def _serve_through_faults(site: Site, notices: list[str], stopping: Callable[[], bool]) -> StateFolder | None:
    """Until it is stopped, or its files are taken away. Returns what was rescued of a store that was."""
    folder, was_corrupt, tried_reserve = StateFolder(site.state_dir), False, False
    _limit_set_aside(site)
    while True:
        try:
            return _serve(site, notices, stopping)
        except sqlite3.Error as error:
            # A second corrupt store in a run means a failing disk, which new stores would only fill.
            if is_corruption(error) and not was_corrupt:
                aside, was_corrupt = set_aside(folder), True
                _limit_set_aside(site, aside)
                _notify(notices, f"the store was corrupt ({error}) and is set aside in {aside}; check the disk")
            elif tried_reserve or not folder.reserve.exists():
                raise OSError(f"{folder.store}: {error}; check the disk and its free space") from error
            else:
                # SQLite needs room even to open a store.
                folder.reserve.unlink()
                tried_reserve = True


def _serve(site: Site, notices: list[str], stopping: Callable[[], bool]) -> StateFolder | None:
    folder = StateFolder(site.state_dir)
    with ExitStack() as resources:
        agent = Agent(site, resources, Clock())
        agent.reporter.notices += notices
        agent.start()
        try:
            while not stopping():
                agent.step()
                agent.wait()
        except Displaced as displaced:
            if set(displaced.args) <= {folder.lock, folder.control}:
                log.warning("%s was removed, and is made again", displaced.args[0])
            else:
                kept = "messages and open alarms were rescued, but check the model and the baseline"
                _notify(notices, f"the store in {folder.path} was removed under the running agent; {kept}")
                folder.path.mkdir(mode=0o750, parents=True, exist_ok=True)
                rescued = StateFolder(Path(tempfile.mkdtemp(prefix=CORRUPT, dir=folder.path)))
                agent.rescue(rescued)
                return rescued
        agent.stop()
    return None


def _put_in_place(rescued: StateFolder, folder: StateFolder, site: Site) -> None:
    """Whatever has taken the store's place is set aside."""
    aside = move_aside(folder)
    rescued.store.rename(folder.store)
    sync(folder.path)
    for emptied in rescued.path, aside:
        with suppress(OSError):
            emptied.rmdir()
    _limit_set_aside(site, aside if aside.exists() else None)


def _limit_set_aside(site: Site, corrupt: Path | None = None) -> None:
    folder = StateFolder(site.state_dir)
    folder.limit_set_aside(CORRUPT, site.storage.raw_mb * MB, corrupt)
    folder.limit_set_aside(OLD_BASELINE, site.storage.baseline_mb * MB)


def _notify(notices: list[str], notice: str) -> None:
    log.error("%s", notice)
    notices[:] = [*notices[-2:], notice]


def _check_links(site: Site, site_file: Path) -> None:
    if not site.sources:
        example = "sources: [{type: serial, port: /dev/ttyUSB0, protocol: microstrain}]"
        raise InputError(f"{site_file}: has no sources, so the agent would hear nothing; add one, as in {example}")
    for broker in site.brokers:
        broker.check_files()
