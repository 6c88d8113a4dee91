"""Cuts the power under the running agent, at the block layer of a real ext4, and checks what is left each time.

It needs root, mosquitto and qemu-storage-daemon. Under `eatmydata`, which makes fsync do nothing, it must fail.

Run from the checkout: python -m benchmarks.power_cuts [--lives 5] [--seed 0]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.broker import LocalBroker
from tests.power_cuts.trial import Trial

LIFE_S = 45
CUTS_A_LIFE = {"start": 4, "recording": 16, "model install": 9, "backup": 9, "stop": 2}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lives", type=int, default=5, help="each has 40 cuts")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LocalBroker(Path(folder)) as broker:
        trial = Trial(Path(folder), broker, options.seed)
        outcomes = [outcome for _ in range(options.lives) for outcome in trial.life(LIFE_S, CUTS_A_LIFE)]
    print("| Power cut during | Cuts | With a fault | Most samples lost |\n|---|---|---|---|")
    for phase in CUTS_A_LIFE:
        cuts = [outcome for outcome in outcomes if outcome.phase == phase]
        lost_s = max(0, *(cut.lost_s for cut in cuts))
        print(f"| {phase} | {len(cuts)} | {sum(bool(cut.faults) for cut in cuts)} | {lost_s:.0f} s |")
    faults = Counter(f"{fault} ({outcome.phase})" for outcome in outcomes for fault in outcome.faults)
    for fault, count in faults.items():
        print(f"{fault}: {count}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
