"""Pages as a test reads them."""

import threading
from contextlib import contextmanager
from html.parser import HTMLParser

from werkzeug.serving import make_server

from spanward.pages.server import make_app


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
