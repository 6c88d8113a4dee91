"""Tells mosquitto when to save the nodes' queue, so that it outlasts a power cut and the SD card outlasts the saving.

Mosquitto can only rewrite its whole queue, at a fixed interval. That wastes writes while the agents take every sample
at once, and while one is stopped the writes grow with the square of the time. Imports only the standard library, as it
stays in memory.
"""

import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

LOOK_S = 5.0
USUAL_PAUSE_S = 1800.0
FREE_BYTES = 500_000  # two minutes of two nodes; a queue up to this size is never held back
WRITTEN_BYTES_PER_S = 2000  # 173 MB a day, which is less than a stopped agent would have written
TAKEN_BYTES_PER_S = 200_000  # a guess at how fast an agent catches up

_ENABLED = Path("/etc/systemd/system/multi-user.target.wants")
_RUNNING = Path("/run/spanward")
_QUEUE = Path("/var/lib/mosquitto/mosquitto.db")


@dataclass
class Schedule:
    """Saves come quickly after an agent stops or starts, and then ever more seldom.

    Those after a start put the agent's session on disk, and replace a saved queue that the agent has since taken.
    """

    changed_s: float
    saved_s: float
    running: frozenset[str] | None = None
    earlier_bytes: int = 0  # of the save before the last

    def is_due(self, now_s: float, enabled: frozenset[str], running: frozenset[str], saved_bytes: int) -> bool:
        if running != self.running:
            self.running, self.changed_s = running, now_s
        pause_s = min(max(LOOK_S, (self.saved_s - self.changed_s) / 4), USUAL_PAUSE_S)
        within_budget = now_s - self.saved_s >= (saved_bytes - FREE_BYTES) / WRITTEN_BYTES_PER_S
        # A long queue that the agents have had time to take is saved at once, for as long as that makes it shorter.
        taken = enabled <= running and now_s - max(self.saved_s, self.changed_s) >= saved_bytes / TAKEN_BYTES_PER_S
        shrinking = self.saved_s < self.changed_s or saved_bytes < self.earlier_bytes
        if now_s - self.saved_s < pause_s or not (within_budget or (taken and shrinking)):
            return False
        self.saved_s, self.earlier_bytes = now_s, saved_bytes
        return True


def main() -> None:
    broker = int(subprocess.check_output(["systemctl", "show", "--property=MainPID", "--value", "mosquitto.service"]))
    schedule = Schedule(time.monotonic(), time.monotonic())
    while broker:
        time.sleep(LOOK_S)
        enabled = frozenset(unit.stem.partition("@")[2] for unit in _ENABLED.glob("spanward@*.service"))
        running = frozenset(folder.name for folder in _RUNNING.glob("*"))
        if schedule.is_due(time.monotonic(), enabled, running, _QUEUE.stat().st_size if _QUEUE.exists() else 0):
            os.kill(broker, signal.SIGUSR1)


if __name__ == "__main__":
    main()
