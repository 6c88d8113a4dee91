"""Replay's speed beside bare onnxruntime and a per-sample loop. CPU time, one thread.

Run from the checkout: python -m benchmarks.replay [RELEASE [SITE BASELINE]]

RELEASE is a checkout of release 0.1.0, whose predictor's graph then serves as the reference. With a site file and a
long healthy recording too, it times `train` beside the release's, and `replay` on one core and on all.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import yaml
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal
from threadpoolctl import threadpool_limits

from benchmarks.commands import command
from edge_agent.pipeline.prediction.predictor import open_session
from edge_agent.pipeline.settings import Monitoring
from edge_agent.replay import replay
from edge_agent.workers import cores
from trainer.baseline.training import train
from trainer.networks.network import fit_network
from trainer.networks.onnx_export import export_predictor
from trainer.simulation.stream import NODES, Scenario, simulate

ROAD = Scenario(40 * 120, traffic="road", every_s=120)
ROUNDS = 5


def cpu_s(job):
    started = time.process_time()
    job()
    return time.process_time() - started


def per_sample_loop(samples, lags=10):
    """What the paper's description gives when it is written down plainly."""
    rng, width = np.random.default_rng(0), samples.shape[1]
    past = sliding_window_view(samples, lags, axis=0).reshape(-1, lags * width)
    network = fit_network(past, rng.normal(size=len(past)), max_iterations=1)
    sessions = [open_session(export_predictor([network], lags)) for _ in range(width)]
    sections = signal.butter(4, 6.4, "high", fs=64, output="sos")

    def loop():
        delays, window = np.zeros((len(sections), 2, width)), np.zeros((lags + 1, width), np.float32)
        for sample in samples:
            window[:-1] = window[1:]
            window[-1:], delays = signal.sosfilt(sections, sample[None], axis=0, zi=delays)
            for session in sessions:
                session.run(None, {"samples": window})

    return loop


def speed(site, model, graph, takes):
    session, batches = open_session(graph), [take.events() for take in takes]
    windows = [take.samples - take.samples.mean(axis=0) for take in takes]
    jobs = {
        "replay": (lambda: list(replay(site, batches, model)), len(takes)),
        "bare onnxruntime": (lambda: [session.run(None, {"samples": window}) for window in windows], len(takes)),
        "per-sample loop": (per_sample_loop(windows[0][:1920]), 1 / 4),
    }
    seconds = np.median([[cpu_s(job) for job, _ in jobs.values()] for _ in range(ROUNDS)], axis=0)
    rates = [count * windows[0].size / spent_s for (_, count), spent_s in zip(jobs.values(), seconds, strict=True)]
    for name, rate in zip(jobs, rates, strict=True):
        print(f"{name:18}{rate / 1e6:7.3f} million values a second; replay is {rates[0] / rate:.3g} times it")


def start_up():
    spent_s = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "spanward", "--help"], capture_output=True, check=True)
        spent_s.append(time.perf_counter() - started)
    print(f"\nspanward --help: {np.median(spent_s):.2f} s on the clock")


def released_graph(release, takes):
    with tempfile.TemporaryDirectory() as name:
        folder, samples = Path(name), np.vstack([take.samples for take in takes])
        nodes = {node: {"channels": list(channels)} for node, channels in NODES.items()}
        plain = {key: value for key, value in ROAD.site().items() if key not in ("structure", "temperature")}
        (folder / "site.yaml").write_text(yaml.safe_dump(plain | {"nodes": nodes}, sort_keys=False))
        columns = dict(zip((name for names in NODES.values() for name in names), samples.T, strict=True))
        np.savez(folder / "recording.npz", time=ROAD.start_s + np.arange(len(samples)) / 64, **columns)
        command("train", folder / "site.yaml", folder / "recording.npz", "--out", folder / "model", checkout=release)
        return (folder / "model/all.onnx").read_bytes()


def archive(release, site_file, recording):
    with tempfile.TemporaryDirectory() as name:
        for version, checkout in ("released", release), ("current", None):
            spent_s, peak_mb = command("train", site_file, recording, "--out", Path(name, version), checkout=checkout)
            print(f"train, {version}: {spent_s:.1f} s of CPU, {peak_mb:.0f} MB")
        line = [sys.executable, "-m", "spanward", "replay", site_file, recording, "--model", Path(name, "current")]
        printed, clock_s = set(), []
        for count in 1, os.cpu_count():
            os.environ["LOKY_MAX_CPU_COUNT"], started_s = str(count), time.perf_counter()
            printed.add(subprocess.run(line, capture_output=True, check=True).stdout)
            clock_s.append(time.perf_counter() - started_s)
    same, share = "same" if len(printed) == 1 else "OTHER", clock_s[0] / clock_s[1] / cores()
    print(
        f"replay: {clock_s[0]:.1f} s on one core, {clock_s[1]:.1f} s on {cores()}: {share:.2f} of linear, {same} lines"
    )


def main(release=None, *long_archive):
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    if long_archive:
        return archive(release, *long_archive)
    site, takes = msgspec.convert(ROAD.site(), Monitoring), list(simulate(ROAD))
    with threadpool_limits(1):
        model = train(site, lambda: (take.events() for take in takes), max_iterations=3).model
        graph = released_graph(release, takes) if release else model.files["all.onnx"]
        print(f"Bare onnxruntime runs the graph of {release or 'this version'}")
        speed(site, model, graph, list(simulate(replace(ROAD, start_s=ROAD.start_s + ROAD.duration_s))))
    start_up()


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
