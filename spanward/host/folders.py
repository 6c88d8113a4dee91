"""Makes the folders and the first settings file that the package's units expect. Changes nothing that is there."""

import os
import pwd
import re
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge.atomic import drafting
from firmware_bridge.errors import InputError

# Stricter than a site's name elsewhere: it is also a unit's instance name, which takes ASCII alone.
_SITE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Host:
    root: Path = Path("/")
    agent_user: str = "spanward"
    hub_user: str = "spanward-hub"

    def set_up_site(self, site: str) -> tuple[Path, bool]:
        """The site file, and whether it is new."""
        if not _SITE.fullmatch(site):
            raise InputError(f"the site is {site!r}; use at most 64 letters from A to Z, digits, '-', '_' and '.'")
        text = re.sub(r"(?m)^site: .*", f'site: "{site}"', self._example("gateway.yaml"))
        settings, state = self.root / "etc/spanward" / site, self.root / "var/lib/spanward" / site
        is_new = _lay_out(settings / "site.yaml", text, state, self.agent_user)
        # The default state_dir lies beside the site file.
        if not os.path.lexists(settings / "state"):
            (settings / "state").symlink_to(state)
        return settings / "site.yaml", is_new

    def set_up_hub(self) -> tuple[Path, bool]:
        """The hub file, and whether it is new."""
        hub_file, state = self.root / "etc/spanward-hub/hub.yaml", self.root / "var/lib/spanward-hub"
        return hub_file, _lay_out(hub_file, self._example("hub.yaml"), state, self.hub_user)

    def _example(self, name: str) -> str:
        path = self.root / "usr/share/spanward/configs" / name
        if not path.exists():
            raise InputError("Spanward's Debian package is not installed here; build it with `make deb` and install it")
        return path.read_text("utf-8")


def _lay_out(file: Path, text: str, state: Path, user: str) -> bool:
    """The service may read its settings, which can name secrets beside them, and write only its state."""
    account = pwd.getpwnam(user)
    try:
        _make_folder(file.parent, 0o750, os.geteuid(), account.pw_gid)
        _make_folder(state, 0o770, account.pw_uid, account.pw_gid)
        if file.exists():
            return False
        with drafting(file) as draft:
            draft.write_text(text, "utf-8")
            os.chown(draft, -1, account.pw_gid)
            draft.chmod(0o640)
    except PermissionError as error:
        raise InputError(f"{error.filename}: permission denied; run this with sudo") from None
    return True


def _make_folder(path: Path, mode: int, owner: int, group: int) -> None:
    if not path.is_dir():
        path.mkdir()
        os.chown(path, owner, group)
        path.chmod(mode)
