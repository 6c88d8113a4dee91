"""Real worker processes change nothing but the time that a replay or a training takes."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import wait

import numpy as np
import pytest

from edge_agent import workers
from edge_agent.pipeline.features import modes
from edge_agent.replay import replay
from firmware_bridge.errors import InputError
from tests.edge_agent.pipeline.bridge import SITE, model, passages, spoilt
from trainer.baseline.training import train


@pytest.fixture
def use_workers(monkeypatch):
    """Calling it has workers start at once. It gives a list that grows with each fit that the caller makes itself."""

    def use():
        fits, ready, find_poles = [], workers.Workers._ready, modes.find_poles

        def patiently(self):
            ready(self)
            wait([self._started])
            return ready(self)

        monkeypatch.setattr(workers, "START_AFTER_S", 0)
        monkeypatch.setattr(workers, "_LEAST_SHARE", 0)
        monkeypatch.setattr(workers, "cores", lambda: 2)
        monkeypatch.setattr(workers.Workers, "_ready", patiently)
        monkeypatch.setattr(modes, "find_poles", lambda *given: fits.append(1) or find_poles(*given))
        return fits

    monkeypatch.setattr(workers, "cores", lambda: 1)
    return use


def batches(takes):
    return [take.events() for take in takes]


def test_the_same_messages_come_while_a_channel_dies_and_up_to_a_bad_file(use_workers):
    takes = passages(50)
    takes = [*takes[:30], *spoilt(takes[30:36], lambda samples: np.copyto(samples[:, 5], 9.81)), *takes[36:]]

    def until_the_error():
        def read():
            yield from batches(takes)
            raise InputError("a bad file")

        messages = []
        with pytest.raises(InputError, match="a bad file"):
            messages.extend(replay(SITE, read(), model()))
        return messages

    alone, fits = until_the_error(), use_workers()
    assert until_the_error() == alone
    assert any(getattr(message, "faults", ()) for message in alone)
    assert 6 <= len(fits) < 40
    assert not multiprocessing.active_children()


def test_workers_that_are_killed_lose_nothing(use_workers):
    def read():
        for count, batch in enumerate(batches(passages(50)[:30])):
            if count == 20:
                os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
            yield batch

    alone = list(replay(SITE, batches(passages(50)[:30]), model()))
    use_workers()
    assert list(replay(SITE, read(), model())) == alone


def test_training_gives_the_same_model(use_workers):
    alone = train(SITE, lambda: batches(passages(50)[:30]), max_iterations=1).model
    fits = use_workers()
    assert train(SITE, lambda: batches(passages(50)[:30]), max_iterations=1).model.id == alone.id
    assert len(fits) < 15


def test_a_short_recording_starts_no_workers(monkeypatch):
    monkeypatch.setattr(workers, "_pool", lambda count: pytest.fail("started"))
    assert list(replay(SITE, batches(passages(50)[:5]), model()))


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from edge_agent.workers import _pool\nprint('ran')\nprint(_pool(2).submit(int).result())\n")
    assert subprocess.check_output([sys.executable, script], text=True, timeout=60).split() == ["ran", "0"]
