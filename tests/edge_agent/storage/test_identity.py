import shutil

import pytest

from edge_agent.site import load_site
from edge_agent.storage.identity import session_name
from tests.edge_agent.gateway import write_site


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_session_lasts_and_no_other_instance_of_the_site_takes_it(tmp_path, upgraded):
    first, second, copy = (load_site(write_site(tmp_path / name)) for name in ("first", "second", "copy"))
    first.state_dir.mkdir()
    second.state_dir.mkdir()
    name = session_name(first, resumes=upgraded)
    shutil.copytree(first.state_dir, copy.state_dir)
    assert (name == "test") == upgraded and session_name(first, resumes=True) == name
    assert len({name, session_name(second, resumes=False), session_name(copy, resumes=True)}) == 3
