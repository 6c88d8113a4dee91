"""Replays recordings with the arm64 package on an emulated Cortex-A72, a Raspberry Pi 4's core, and compares the
messages with those of this checkout on this computer.

It needs mmdebstrap, qemu-user-static, and Linux 6.7 or later, where a namespace can have its own binfmt_misc.

Run from the checkout: python -m benchmarks.arm DEB SITE.yaml BASELINE RECORDING...
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.in_process import spanward

INDICES = ("di", "di_rmse", "evidence")
VERDICTS = ("id", "type", "state", "event", "cause", "reason", "outside")
TOLERANCE = 1e-3  # relative, or absolute below 1: the predictor works in single precision

# qemu would show the real processor's file, on which onnxruntime's import crashes.
CPUINFO = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
EMULATE = """
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf > /proc/sys/fs/binfmt_misc/register
for folder in dev proc sys; do mkdir -p "$0/$folder"; mount --rbind "/$folder" "$0/$folder"; done
mount --bind "$0/cpuinfo" "$0/proc/cpuinfo"
exec env -i QEMU_CPU=cortex-a72 "$(command -v chroot)" "$0" "$@"
"""


def unpack(deb, root):
    """The package and what it depends on, and nothing else. Its scripts are not run."""
    depends = subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)
    names = ",".join(one.split()[0] for one in depends.split(","))
    maker = Path(__file__).parents[1] / "packaging/debian-root"
    subprocess.run([maker, root, "--variant=extract", "--architectures=arm64", f"--include={names}"], check=True)
    subprocess.run(["dpkg-deb", "--extract", deb, root], check=True)
    (root / "cpuinfo").write_text("".join(map(CPUINFO.format, range(os.cpu_count()))))


def on_arm(root, *command):
    return subprocess.check_output(
        ["unshare", "--map-root-user", "--mount", "sh", "-ec", EMULATE, root, *command], text=True
    )


def verdict(message):
    return [message.get(key) for key in VERDICTS], [(one["channel"], one["kind"]) for one in message.get("faults", ())]


def compare(here, there):
    """How many verdicts differ, and the largest difference of each index."""
    pairs = list(zip(here, there, strict=False))
    differing = abs(len(here) - len(there)) + sum(verdict(ours) != verdict(theirs) for ours, theirs in pairs)
    values = {key: [(ours.get(key) or 0, theirs.get(key) or 0) for ours, theirs in pairs] for key in INDICES}
    return differing, [max(abs(a - b) / max(abs(a), 1) for a, b in values[key]) for key in INDICES]


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    for name in "deb", "site", "baseline":
        parser.add_argument(name, type=Path)
    parser.add_argument("recordings", type=Path, nargs="+")
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        unpack(options.deb, root)
        print(on_arm(root, "/usr/lib/spanward/bin/python", "-c", "import platform; print(platform.machine())"))
        spanward("train", options.site, options.baseline, "--out", root / "model")
        shutil.copy(options.site, root / "site.yaml")
        print(
            f"| Recording | Messages | States | Other verdict | {' | '.join(INDICES)} |\n|---|---|---|---|---|---|---|"
        )
        for recording in options.recordings:
            shutil.copy(recording, root)
            printed = (
                spanward("replay", options.site, recording, "--model", root / "model"),
                on_arm(root, "/usr/bin/spanward", "replay", "site.yaml", recording.name, "--model", "model"),
            )
            here, there = ([json.loads(line) for line in text.splitlines()] for text in printed)
            differing, largest = compare(here, there)
            states = ", ".join(sorted({message["state"] for message in there if message["type"] == "result"}))
            print(f"| {recording.name} | {len(there)} | {states} | {differing} |", *(f"{one:.0e} |" for one in largest))
            failed |= bool(differing) or max(largest) > TOLERANCE
    sys.exit(failed)


if __name__ == "__main__":
    main()
