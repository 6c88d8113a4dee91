"""Each feature through the command and the API, on a small recording and on ten times its length, channels and rate.

Run from the checkout: python -m benchmarks.features

The recordings are a beam's six modes in steady random vibration, which nothing was tuned on. Times are CPU seconds on
one thread. A command's includes its start and its imports, and the API's does not.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from scipy import signal
from threadpoolctl import threadpool_limits

import spanward
from benchmarks.commands import command

# Channels, hours and rate.
SIZES = (6, 1, 64), (6, 10, 64), (60, 1, 64), (6, 1, 640)
LONG = (6, 4, 64), (6, 40, 64), (6, 2.5, 2000)  # for training's memory
SPAN_M, ORDERS = 40.0, np.array([1, 1, 2, 2, 3, 3])
HZ, TWISTS = np.array([2.3, 4.1, 9.0, 12.6, 19.9, 24.5]), np.array([0, 1, 0, 1, 0, 1])


def write(folder, channels, hours, rate_hz):
    rng, count = np.random.default_rng(channels), int(hours * 3600 * rate_hz)
    roots = np.exp(2 * np.pi * HZ / rate_hz * (-0.015 + 1j))
    modal = np.array([signal.lfilter([1], np.poly([z, z.conj()]).real, rng.normal(size=count)) for z in roots], "f4")
    modal *= 0.02 / modal.std(axis=1, keepdims=True)
    nodes, columns = {}, {}
    for number, share in enumerate(np.linspace(0.2, 0.6, channels // 3).tolist()):
        side, angles, names = (-1) ** number, np.pi * ORDERS * share, [f"n{number}.{axis}" for axis in "xyz"]
        nodes[f"n{number}"] = {"channels": names, "at_m": share * SPAN_M, "across_m": 2.5 * side}
        shapes = (
            -0.06 * ORDERS * np.cos(angles) * side**TWISTS,
            -0.2 * TWISTS * np.sin(angles),
            np.sin(angles) * side**TWISTS,
        )
        for name, shape, rest_m_s2 in zip(names, shapes, (0, 0, 9.8), strict=True):
            columns[name] = (shape @ modal + rng.normal(rest_m_s2, 0.002, count)).astype("f4")
    np.savez(folder / "recording.npz", time=1_700_000_040 + np.arange(count) / rate_hz, **columns)
    site = {"site": "beam", "rate_hz": rate_hz, "unit": "m/s2", "nodes": nodes, "segments": {"mode": "window"}}
    site["structure"] = {"spans_m": [SPAN_M], "width_m": 5}
    if channels > 48:
        site["groups"] = {"most": list(nodes)[:16], "rest": list(nodes)[16:]}
    (folder / "site.yaml").write_text(yaml.safe_dump(site, sort_keys=False))
    return folder / "site.yaml", folder / "recording.npz"


def measure(folder, size):
    """A cell for each feature."""
    site_file, recording = write(folder, *size)
    site, model, results = spanward.load_site(site_file), folder / "model", folder / "results.jsonl"
    features = {
        "init": ([recording, "--out", folder / "a.yaml"], lambda: spanward.init_site(recording, folder / "b.yaml")),
        "train": ([site_file, recording, "--out", model], lambda: spanward.train(site, recording)),
        "replay": ([site_file, recording, "--model", model], lambda: list(spanward.replay(site, recording, model))),
        "report": ([results, "--out", folder / "a.html"], lambda: spanward.report(results, folder / "b.html")),
        "sensitivity": ([site_file, "--model", model], lambda: spanward.sensitivity(site, model)),
        "modes": ([recording, "--out", folder / "modes"], lambda: spanward.modes(recording)),
        "compare": ([recording, recording, "--out", folder / "c.html"], lambda: spanward.compare(recording, recording)),
    }
    cells = {}
    for name, (arguments, call) in features.items():
        with (results if name == "replay" else folder / "printed").open("w") as out:
            spent_s, peak_mb = command(name, *arguments, out=out)
        started_s = time.process_time()
        call()
        cells[name] = f"{spent_s:.1f} s, {peak_mb:.0f} MB; {time.process_time() - started_s:.1f} s"
    return cells


def label(channels, hours, rate_hz):
    return f"{channels} channels, {hours} h, {rate_hz} Hz"


def main():
    os.environ["LOKY_MAX_CPU_COUNT"], columns = "1", []
    # The first round only warms the API's imports.
    for size in SIZES[0], *SIZES:
        with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
            columns.append(measure(Path(name), size))
    print("| Command, its memory; API |", " | ".join(label(*size) for size in SIZES), "|")
    for feature in columns[0]:
        print(f"| `{feature}` |", " | ".join(column[feature] for column in columns[1:]), "|", flush=True)
    for size in LONG:
        with tempfile.TemporaryDirectory() as name:
            spent_s, peak_mb = command("train", *write(Path(name), *size), "--out", Path(name, "model"))
        print(f"train on {label(*size)}: {spent_s:.1f} s, {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
