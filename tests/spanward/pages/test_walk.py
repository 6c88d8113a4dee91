"""From the fleet to one passage, and back through an acknowledgement: Chromium, a hub, a broker and a real agent."""

import csv
import re

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from spanward.archive.times import EVER, iso_day
from spanward.hub.settings import load_hub
from spanward.pages import bridge
from spanward.pages.access.accounts import Accounts
from spanward.pages.sources import open_source
from tests.broker import wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import spanward
from tests.spanward.browser import CHROMIUM, chromium
from tests.spanward.hubs import running
from tests.spanward.made import file, status
from tests.spanward.pages.visiting import chart, dot, sign_in, too_wide, visiting
from tests.spanward.serving import PASSWORD

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}


def open_dot(page, key, has_touch):
    for _ in range(1 + has_touch):  # a first tap only shows the values
        (page.touchscreen.tap if has_touch else page.mouse.click)(*dot(page, "Peak acceleration", key))
    page.wait_for_url(f"**/{key}")
    assert too_wide(page) == []


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_walk_of_an_engineer_on_call(archive, broker, tmp_path, monkeypatch, screen):
    monkeypatch.setattr(bridge, "MOST_DOTS", 3)
    key = spanward("key", "new", "--out", tmp_path / "operator.key").strip()
    links = {"sources": [gateway.mqtt_source(broker)], "uplink": broker.keys, "remote": {"keys": [key]}}
    site_file = gateway.write_site(tmp_path / "site", timing=gateway.TIMING | {"stale_s": 3600}, **links)
    hub_file = tmp_path / "hub.yaml"
    hub_file.write_bytes(msgspec.json.encode({"broker": broker.keys, "signing_key_file": "operator.key"}))
    Accounts(archive.engine).add("Ada", "operator", PASSWORD)
    file(archive, status("elm", interval_s=3600))
    batches, has_touch = gateway.recent(45, strikes_s=[15]), "has_touch" in screen

    with (
        running(archive, **msgspec.structs.asdict(load_hub(hub_file)[0])),
        Service(site_file) as agent,
        open_source([hub_file]) as source,
        chromium() as browser,
        visiting(browser, source, **screen) as page,
    ):
        agent.wait_linked()
        gateway.publish(broker, batches)
        wait_until(lambda: len(list(archive.results("test", EVER))) == 4 and archive.profile("test").description.nodes)
        time_ms, struck = list(archive.results("test", EVER))[1]

        page.goto("/")
        sign_in(page)
        expect(page.locator("#row-test")).to_contain_text("1 alarm to acknowledge")
        page.get_by_role("link", name=re.compile("^Alarm")).click()
        expect(page.locator(".fleet tbody tr")).to_have_count(1)
        assert too_wide(page) == []
        page.get_by_role("link", name="test", exact=True).click()
        expect(page.get_by_role("img", name="Nodes north, south")).to_be_visible()
        open_dot(page, iso_day(time_ms // 86_400_000), has_touch)
        open_dot(page, struck.id, has_touch)

        page.get_by_role("button", name="Ask the gateway for the samples").click()
        wait_until(lambda: [each.state for each in source.commands("test")] == ["done"])
        page.clock.fast_forward(5000)
        for title in "Waveform of north.z", "Spectrum of north.z":
            expect(chart(page, title).locator("canvas")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        sent = np.concatenate([batch[0].samples[:, 0] for batch in batches[10:20]])
        np.testing.assert_allclose([float(row["north.z (m/s2)"]) for row in rows], sent, atol=1e-6)

        page.get_by_role("link", name="test", exact=True).click()
        page.get_by_label("What was found").fill("A lorry struck it")
        page.get_by_role("button", name="Acknowledge").click()
        wait_until(lambda: not archive.records()["test"].status.open_alarms and archive.audit("test")[1:])
        page.reload()
        expect(page.locator("#alarms")).to_contain_text("acknowledged by Ada")
        expect(page.locator("#past")).to_contain_text("Acknowledge by Ada: A lorry struck it")
        page.get_by_role("link", name="Spanward").click()
        expect(page.locator("#row-test")).to_contain_text("Learning")
