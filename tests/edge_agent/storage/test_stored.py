"""State folders of earlier releases must go on opening. Never write these again: add the next format beside them."""

import shutil
from pathlib import Path

import pytest

from edge_agent.replay import replay_files
from edge_agent.site import load_site
from edge_agent.storage.history import History
from edge_agent.storage.models import ModelStore
from edge_agent.storage.state_folder import StateFolder
from tests.edge_agent.gateway import monitoring, packets, stored


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda folder: folder.name)
def site_file(request, tmp_path):
    """Its agent was killed 25 s into the signal, in its third window and with a peak alarm open."""
    return shutil.copytree(request.param, tmp_path / "site") / "site.yaml"


def test_an_agent_carries_on_from_it(site_file):
    site, (raised, *_) = load_site(site_file), stored(site_file, "alarm")
    models = ModelStore(StateFolder(site.state_dir))
    with monitoring(site_file, models.load(models.choice.current, site)) as (monitor, store):
        for batch in packets(40, strikes_s=[3])[25:]:
            monitor.feed(batch)
        store.commit()
        assert store.counters["pipeline_failures"] == 0
        assert monitor.pipeline.views()["all"].open_alarms == (raised["alarm_id"],)
    results = stored(site_file, "result")
    assert [(result["start"][17:19], result["coverage"]) for result in results] == [(f"{n}0", 1) for n in range(4)]
    assert all(result["di_rmse"] > 0 and result["stream"] == raised["stream"] for result in results)


def test_it_replays_and_keeps_its_audit_trail(site_file):
    site = load_site(site_file)
    assert [m.id for m in replay_files(site, [site.state_dir])] == [message["id"] for message in stored(site_file)]
    assert [entry.note for entry in History(site.state_dir).audit()] == ["first baseline"]
