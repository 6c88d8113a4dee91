import getpass
import shutil
import stat
from pathlib import Path

import pytest

from edge_agent.site import load_site
from firmware_bridge.errors import InputError
from spanward.host.folders import Host
from spanward.hub.settings import load_hub
from tests.in_process import refusal


@pytest.fixture
def host(tmp_path):
    """As the package leaves it."""
    shutil.copytree(Path(__file__).parents[3] / "configs", tmp_path / "usr/share/spanward/configs")
    for folder in "etc/spanward", "var/lib/spanward":
        (tmp_path / folder).mkdir(parents=True)
    return Host(tmp_path, getpass.getuser(), getpass.getuser())


@pytest.mark.parametrize("name", ["old-bridge", "007", "no", "1.5"])
def test_a_new_site_loads_under_its_name_and_keeps_its_state_where_the_unit_may_write(host, name):
    site_file, is_new = host.set_up_site(name)
    site = load_site(site_file)
    assert (is_new, site.site, site.state_dir.resolve()) == (True, name, host.root / "var/lib/spanward" / name)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (site_file, site_file.parent, site.state_dir)]
    assert modes == [0o640, 0o750, 0o770]


def test_a_second_run_changes_nothing(host):
    site_file, _ = host.set_up_site("old-bridge")
    site_file.write_text("edited")
    (site_file.parent / "state").unlink()
    (site_file.parent / "state").symlink_to("/mnt/unplugged")
    assert host.set_up_site("old-bridge") == (site_file, False)
    assert (site_file.read_text(), (site_file.parent / "state").readlink()) == ("edited", Path("/mnt/unplugged"))


def test_the_hubs_database_is_where_its_unit_may_write(host):
    hub_file, _ = host.set_up_hub()
    assert load_hub(hub_file)[1].parent == Path("/var/lib/spanward-hub")


@pytest.mark.parametrize("name", ["", "old bridge", "../up", ".hidden", "brücke", "a\n", "x" * 65])
def test_a_bad_name_is_refused_before_anything_is_made(host, name):
    with pytest.raises(InputError, match="the site is"):
        host.set_up_site(name)
    assert not any((host.root / "etc/spanward").iterdir())


def test_without_the_package_it_says_how_to_get_it(tmp_path):
    with pytest.raises(InputError, match="make deb"):
        Host(tmp_path).set_up_site("old-bridge")


@pytest.mark.parametrize("arguments", [[], ["old-bridge", "--hub"]])
def test_the_command_takes_a_site_or_the_hub(arguments):
    assert "name one site" in refusal("setup", *arguments)
