"""Runs every benchmark of speed and footprint, one after the other. Start it on an otherwise idle machine.

Run from the checkout: python -m benchmarks.run
"""

import os
import subprocess
import sys

BENCHMARKS = "features", "replay", "modes", "training", "reading", "intake", "live", "daily"

if __name__ == "__main__":
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # a process's CPU time leaves out its workers'
    for name in BENCHMARKS:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
