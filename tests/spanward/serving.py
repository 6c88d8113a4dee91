"""Pages as a test reads them."""

import threading
from contextlib import contextmanager
from html.parser import HTMLParser

from werkzeug.serving import make_server

from spanward.pages.access.accounts import Accounts
from spanward.pages.server import make_app

PASSWORD = "tolv tecken: åäö"


class Page(HTMLParser):
    """The text of a page, and its elements as (tag, attributes)."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, attribute, tag=None):
        return [each[attribute] for name, each in self.elements if attribute in each and tag in (None, name)]


def get(archive, path):
    response = make_app(archive).test_client().get(path, follow_redirects=True)
    assert response.status_code == 200, response.text
    return Page(response.text)


def post(client, page, path, **form):
    """Sends a form as the page at that address would, and returns the response that it leads to."""
    fields = [each for _, each in Page(client.get(page, follow_redirects=True).text).elements]
    token = next(each["value"] for each in fields if each.get("name") == "csrf_token")
    return client.post(path, data={"csrf_token": token, "back": page} | form, follow_redirects=True)


def signed_in(source, name="ada", role="operator"):
    """A client with a new account's session."""
    Accounts(source.writable_database()).add(name, role, PASSWORD)
    client = make_app(source).test_client()
    assert post(client, "/sign-in", "/sign-in", name=name, password=PASSWORD, back="/").status_code == 200
    return client


@contextmanager
def served(app):
    """The address of a server on loopback."""
    server = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()
