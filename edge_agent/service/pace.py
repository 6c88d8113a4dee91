"""When the main loop turns. Each turn has a fixed cost, so a steady trickle of input is taken in batches."""

import threading
import time

BATCH_S = 0.125  # the least time between turns that nothing urgent asks for


class Pace:
    """Input that comes after a lull is taken at once."""

    def __init__(self) -> None:
        self.work = threading.Event()
        self.urgent = threading.Event()  # whoever sets it has set `work`
        self._turned_s = 0.0

    def hurry(self) -> None:
        self.work.set()
        self.urgent.set()

    def wait(self, longest_s: float) -> None:
        if self.work.wait(longest_s):
            self.urgent.wait(self._turned_s + BATCH_S - time.monotonic())
        self.work.clear()
        self.urgent.clear()
        self._turned_s = time.monotonic()
