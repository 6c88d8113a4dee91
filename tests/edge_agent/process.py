"""`spanward run` as a process of its own."""

import json
import multiprocessing
import os
import signal
import subprocess
import time

from edge_agent.admin.control import NotRunning, Request, ask
from edge_agent.site import load_site
from edge_agent.storage.state_folder import StateFolder
from spanward.cli import main as cli
from tests.broker import wait_until
from tests.command import SPANWARD

# Forked from a server that has done the imports, an agent starts in a tenth of the time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "edge_agent.service.run", "onnxruntime", "tests.edge_agent.gateway"])


def _run(site_file, log, env):
    os.environ.update(env)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    cli.spanward(["run", str(site_file)])


class _Fork:
    """As much of Popen as is needed."""

    def __init__(self, site_file, log, env):
        self._process = _FORKS.Process(target=_run, args=(site_file, log, env), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout_s):
        self._process.join(timeout_s)
        return self.poll()


class Service:
    """With `forked=False` it is the command itself, which imports only what it needs."""

    def __init__(self, site_file, env=None, forked=True):
        self.site_file, self._env, self._forked = site_file, env or {}, forked
        self.folder = StateFolder(load_site(site_file).state_dir)
        self.log = site_file.parent / "agent.log"
        self.log.touch()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log.read_text()[-10_000:])

    @property
    def said(self):
        """The log since the last launch."""
        return self.log.read_text()[self._earlier_log :]

    def launch(self):
        self._earlier_log = len(self.log.read_text())
        if self._forked:
            self.process = _Fork(self.site_file, self.log, self._env)
            return
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*SPANWARD, "run", self.site_file], stderr=log, env=os.environ | self._env)

    def start(self):
        self.launch()
        wait_until(self.status, 120)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        return self.process.wait(60)

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def stop(self):
        self.terminate()
        assert self.process.wait(60) == 0

    def status(self):
        assert self.process.poll() is None, self.log.read_text()[-10_000:]
        time.sleep(0.05)
        try:
            return json.loads(ask(self.folder, Request("status")))
        except NotRunning:
            return None

    def wait_for(self, condition):
        """The first status that meets the condition."""
        return wait_until(lambda: (status := self.status()) and condition(status) and status)

    def wait_linked(self):
        """Until every source is open, and the uplink too."""
        return self.wait_for(lambda status: _is_linked(status, self.said))

    def wait_messages(self, count):
        """Until that many are on disk."""
        return self.wait_for(lambda status: status["last_seq"] >= count)

    def refusal(self):
        """The one line with which it must refuse to start."""
        self.launch()
        assert self.process.wait(60) == cli.EXIT_BAD_INPUT
        (line,) = self.said.splitlines()
        return line


def _is_linked(status, log):
    # A link says `starting` both before it is open and until its first packet, so only the log can tell.
    return log.count(" is connected") + log.count(" is open") >= len(status["health"]["links"])
