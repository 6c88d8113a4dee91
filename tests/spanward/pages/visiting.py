"""What a visitor does in the browser."""

from contextlib import contextmanager

from playwright.sync_api import expect

from spanward.pages.server import make_app
from tests.spanward.serving import PASSWORD, served

expect.set_options(timeout=60_000)
DATA = "plot => [plot.dataset.chart, plot.closest('[data-points]').dataset.points].map(text => JSON.parse(text))"


@contextmanager
def visiting(browser, source, **options):
    """It fails the test on a script's error, a refusal by the content policy, or a request elsewhere."""
    with served(make_app(source)) as root:
        page = browser.new_page(base_url=root, **options)
        page.set_default_timeout(60_000)
        page.clock.install()
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((root, "file:")) or faults.append(request.url))
        yield page
        page.close()
    assert faults == []


def sign_in(page):
    page.get_by_label("Name").fill("Ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def chart(page, title):
    return page.get_by_role("group", name=title).first


def dot(page, title, key):
    """Where on the screen a chart has drawn the dot of a result or a day, by the axes that the server gave."""
    figure = chart(page, title)
    figure.locator(".u-over").scroll_into_view_if_needed()
    own, points = figure.evaluate(DATA)
    box, at, x, y = figure.locator(".u-over").bounding_box(), points["keys"].index(key), points["axis"], own["y"]
    return (
        box["x"] + box["width"] * (points["xs"][at] - x["low"]) / (x["high"] - x["low"]),
        box["y"] + box["height"] * (y["high"] - own["dots"][at]) / (y["high"] - y["low"]),
    )


def too_wide(page):
    """What makes the page scroll sideways."""
    return page.evaluate("""() => document.documentElement.scrollWidth <= innerWidth ? [] :
        [...document.querySelectorAll("html, body *")].filter(each => each.scrollWidth > each.clientWidth)
            .map(each => each.outerHTML.slice(0, 80))""")
