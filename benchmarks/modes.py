"""The frequencies of one segment, beside pyOMA2's covariance-driven SSI: CPU time, and error against known ones.

Run from the checkout: python -m benchmarks.modes

Both are given the same help: of their poles, those nearest to the true frequencies count. SSI's answer is the median
over its upper model orders, and it runs at several sizes so that one of equal accuracy can be picked.
"""

import logging
import os
import time
from functools import partial

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from pyoma2.functions import ssi
from scipy import signal
from threadpoolctl import threadpool_limits

from edge_agent.pipeline.features.poles import find_poles

RATE_HZ, SEGMENTS = 64, 30
TRUE_HZ, DAMPING = np.array([3.8, 4.9, 11.3, 14.3, 21.6]), 0.015
SHAPES = np.random.default_rng(0).normal(size=(len(TRUE_HZ), 6))


def segment(rng, samples, loaded):
    loads = np.zeros((len(TRUE_HZ), samples))
    loads[:, loaded] = rng.normal(size=loads[:, loaded].shape)
    roots = np.exp(2 * np.pi * TRUE_HZ / RATE_HZ * (-DAMPING + 1j * np.sqrt(1 - DAMPING**2)))
    modal = np.array(
        [signal.lfilter([1], np.poly([r, r.conj()]).real, load) for r, load in zip(roots, loads, strict=True)]
    )
    return (modal.T / modal[:, loaded].std(axis=1)) @ SHAPES + rng.normal(0, 0.05, (samples, 6))


def nearest(poles_hz):
    return poles_hz[np.nanargmin(np.abs(poles_hz[:, None] - TRUE_HZ), axis=0)]


def spanward(samples):
    poles = find_poles(samples, RATE_HZ)
    return nearest(poles.frequency_hz[poles.error < 0.02])


def pyoma(block_rows, orders, samples):
    hankel, _ = ssi.build_hank(samples.T, samples.T, block_rows, "cov")
    observability, states, outputs, *_ = ssi.SSI_fast(hankel, block_rows, orders)
    by_order = ssi.SSI_poles(observability, states, outputs, orders, 1 / RATE_HZ)[0]
    return np.median([nearest(poles_hz) for poles_hz in by_order.T[orders // 2 :]], axis=0)


def main():
    logging.disable(logging.INFO)
    rng = np.random.default_rng(1)
    sizes = (10, 20), (20, 40), (30, 60), (50, 80)
    methods = {"Spanward": spanward} | {f"SSI, {rows} rows, order {n}": partial(pyoma, rows, n) for rows, n in sizes}
    for name, samples, loaded in ("A 20 s passage", 1280, slice(256, 640)), ("A 120 s window", 7680, slice(None)):
        segments, ours_s = [segment(rng, samples, loaded) for _ in range(SEGMENTS)], None
        print(f"\n{name:26}{'ms':>7}{'times Spanward':>16}{'RMS error, %':>14}")
        for method, find in methods.items():
            started = time.process_time()
            errors = np.array([find(samples) for samples in segments]) / TRUE_HZ - 1
            spent_s = (time.process_time() - started) / SEGMENTS
            ours_s = ours_s or spent_s
            print(f"{method:26}{1000 * spent_s:7.1f}{spent_s / ours_s:16.1f}{100 * np.sqrt(np.mean(errors**2)):14.3f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
