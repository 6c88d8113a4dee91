import json
from concurrent.futures import Future

import pytest

from edge_agent.service.profile_sender import ProfileSender
from edge_agent.site import load_site
from firmware_bridge.links.mqtt import Undelivered
from tests.edge_agent import gateway


def sender_with(tmp_path, *failures):
    """Its first sends fail like this, and the rest arrive."""
    site, sent = load_site(gateway.write_site(tmp_path, position={"latitude": 59.3, "longitude": 18.1})), []
    site.state_dir.mkdir()

    def send(body):
        receipt = Future()
        receipt.set_exception(failures[len(sent)]) if len(sent) < len(failures) else receipt.set_result(None)
        sent.append(json.loads(body))
        return receipt

    return site, ProfileSender(site, send), sent


def test_the_profile_goes_once_at_the_start_and_once_for_each_model(tmp_path):
    site, sender, sent = sender_with(tmp_path)
    model = gateway.training().model
    for each in [None] * 3 + [model] * 3:
        sender.step(each)
    assert [profile["model"] for profile in sent] == [None, model.id]
    assert sent[-1] == json.loads((site.state_dir / "profile.json").read_bytes())
    assert sent[-1]["position"] == {"latitude": 59.3, "longitude": 18.1}


@pytest.mark.parametrize(("refused", "sends"), [(False, 3), (True, 1)])
def test_it_waits_for_a_connection_and_gives_up_on_a_refusal(tmp_path, refused, sends):
    _, sender, sent = sender_with(tmp_path, *[Undelivered("no", refused=refused)] * 2)
    for _ in range(6):
        sender.step(None)
    assert len(sent) == sends
