"""The pages in Chromium. Its clock is moved on, so that no test waits for a poll."""

import re

import pytest
from playwright.sync_api import expect

from edge_agent.pipeline.messages import Mode
from spanward.archive import schema
from spanward.archive.times import HOUR_MS, now_ms
from spanward.archive.wording import STATES
from spanward.pages.report import write_report
from spanward.pages.server import make_app
from tests.spanward.browser import CHROMIUM, chromium
from tests.spanward.made import alarm, file, result, status
from tests.spanward.serving import served

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)

POLL_MS = 5000
PASSWORD = "a long password"
GREEN = """() => [...document.querySelectorAll("main *")].some(element => {
    const style = getComputedStyle(element);
    return [style.color, style.fill, style.stroke].some(colour => {
        const [red, green, blue] = colour.match(/[\\d.]+/g)?.map(Number) ?? [];
        return green > red + 30 && green > blue + 30;
    });
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, archive):
    """Signed in. It fails the test on a script's error, a refusal by the content policy, or a request elsewhere."""
    with served(make_app(archive, PASSWORD.encode())) as root:
        page = browser.new_page(base_url=root, http_credentials={"username": "me", "password": PASSWORD})
        page.set_default_timeout(60_000)
        page.clock.install()
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((root, "file:")) or faults.append(request.url))
        yield page
        page.close()
    assert faults == []


def shows(page, selector, words):
    page.clock.fast_forward(POLL_MS)
    expect(page.locator(selector)).to_contain_text(words)
    expect(page.locator("#lost")).to_be_hidden()


def fill(archive, site="ash", state="normal"):
    now, modes = now_ms(), tuple(Mode(hz, hz, 0.01, 0.0) for hz in (4.0, 9.0, 15.0))
    file(archive, *(result(seq, site, now - (9 - seq) * HOUR_MS, state=state, modes=modes) for seq in range(1, 9)))
    file(archive, status(site, state=state, last_seq=8, interval_s=3600))


def test_a_page_follows_its_bridge_and_is_green_only_while_it_is_known_to_be_normal(page, archive):
    page.goto("/")
    expect(page.locator("main")).to_contain_text("No gateway has been heard yet")
    fill(archive)
    page.clock.fast_forward(POLL_MS)
    page.wait_for_url("**/bridge/ash*")
    shows(page, ".verdict", "Normal")
    assert page.evaluate(GREEN)

    page.get_by_text("1 more mode").click()
    file(archive, result(9, time_ms=now_ms()), status(online=False, state="no_data"))
    shows(page, ".verdict", "No data")
    expect(page.locator(".tiles")).to_contain_text("9 of 9")
    assert not page.evaluate(GREEN)
    expect(page.get_by_text("Mode at 15.00").first).to_be_visible()

    file(archive, alarm(10, time_ms=now_ms()))
    shows(page, "#now", "The first mode fell by 2 %.")
    expect(page).to_have_title(re.compile("^Alarm: ash"))
    expect(page.get_by_role("img", name="Waveform of a.z").first).to_be_visible()


@pytest.mark.parametrize("trouble", ["no network", "no database", "no answer"])
def test_a_page_that_cannot_hear_its_server_says_so_and_loses_its_green(page, archive, trouble):
    fill(archive)
    page.goto("/bridge/ash")
    assert page.evaluate(GREEN)
    if trouble == "no database":
        schema.alarms.drop(archive.engine)
    else:
        page.route("**/*", lambda route: route.abort() if trouble == "no network" else None)
    page.clock.fast_forward(5 * POLL_MS if trouble == "no answer" else POLL_MS)
    expect(page.get_by_role("alert")).to_be_visible()
    assert not page.evaluate(GREEN)
    if trouble == "no database":
        schema.alarms.create(archive.engine)
        shows(page, ".verdict", "Normal")


def test_everything_fits_a_phone_and_each_state_has_its_word_and_shape(page, archive, tmp_path):
    for state in STATES:
        fill(archive, f"{state}{'_long' * 9}", state)
    file(archive, alarm(9, site=f"alarm{'_long' * 9}", time_ms=now_ms(), alarm_id="0" * 24))
    (report, *_) = write_report(archive, tmp_path / "report.html", sites=list(archive.records())[:2])
    page.set_viewport_size({"width": 320, "height": 640})
    for url in report.as_uri(), f"/bridge/alarm{'_long' * 9}", "/":
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, url
    badges = page.locator(".fleet .badge")
    assert badges.all_inner_texts() == [words.label for words in STATES.values()]
    shapes = "all => all.map(badge => document.querySelector(badge.querySelector('use').href.baseVal).innerHTML)"
    assert len(set(badges.evaluate_all(shapes))) == len(STATES)

    page.get_by_role("searchbox").fill("learn")
    page.keyboard.press("Enter")
    expect(badges).to_have_text(["Learning"])


def test_a_report_opens_from_its_file_and_prints_on_a_few_pages(page, archive, tmp_path):
    fill(archive)
    (report, *_) = write_report(archive, tmp_path / "report.html")
    page.goto(report.as_uri())
    assert page.get_by_role("img", name="Evidence of change").bounding_box()["height"] > 150
    expect(page.get_by_text("Mode at 15.00").first).to_be_visible()
    assert not page.evaluate(GREEN)
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) in (1, 2)
