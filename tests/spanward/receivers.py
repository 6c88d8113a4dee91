"""A mail server and a web server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from firmware_bridge.virtual.embedded_broker import free_port


@contextmanager
def mail_server():
    """`.url(to)` is for Apprise, and `.mails` holds recipient, subject and text. `.refused` are addresses."""

    async def keep(_, __, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        server.mails.append((*envelope.rcpt_tos, mail["Subject"], mail.get_body(("plain",)).get_content()))
        return "250 OK"

    async def admit(_, __, envelope, address, ___):
        if address in server.refused:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    port = free_port()
    server = SimpleNamespace(mails=[], refused=set())
    server.url = lambda to: f"mailto://127.0.0.1:{port}?from=hub@example.org&to={to}"
    handler = SimpleNamespace(handle_DATA=keep, handle_RCPT=admit)
    controller = Controller(handler, "127.0.0.1", port, ready_timeout=60, server_hostname="x")
    controller.start()
    try:
        yield server
    finally:
        controller.stop()


@contextmanager
def web_server():
    """Answers with `.answers`, and then with 200. `.calls` holds status, path, headers and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            code = server.answers.pop(0) if server.answers else 200
            server.calls.append((code, self.path, self.headers, body))
            self.send_response(code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.calls, server.address = [], [], f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}/hook?key=secret"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
