"""The Chromium on PATH, driven through Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Chromium calls home unless it can resolve no name but this machine's.
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        options = [_OFFLINE, "--no-proxy-server", "--disable-gpu"]
        with closing(playwright.chromium.launch(executable_path=CHROMIUM, args=options)) as browser:
            yield browser
