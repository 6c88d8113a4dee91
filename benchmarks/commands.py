"""Runs a command in its own process, and measures it."""

import os
import subprocess
import sys

# `ru_maxrss` would start from this process's peak.
WITH_PEAK = """import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr))
runpy.run_module("spanward", run_name="__main__")"""


def command(*arguments, checkout=None, out=subprocess.DEVNULL):
    """CPU seconds and peak megabytes."""
    before, line = os.times(), [sys.executable, "-c", WITH_PEAK, *map(str, arguments)]
    done = subprocess.run(line, cwd=checkout, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stderr
    after = os.times()
    spent_s = after.children_user + after.children_system - before.children_user - before.children_system
    return spent_s, int(done.stderr.split()[-1]) / 1000
