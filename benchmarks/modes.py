"""`spanward modes` on simulated structures: its accuracy, its stated errors, and its CPU time beside pyOMA2's SSI.

Run from the checkout: python -m benchmarks.modes

Spanward chooses its modes unaided. SSI is told the true frequencies, and its answer is the median of the nearest pole
over its upper model orders. It runs at several sizes, so that one of equal accuracy can be picked.
"""

import logging
import os
import time
from dataclasses import dataclass
from functools import partial

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from pyoma2.functions import ssi
from threadpoolctl import threadpool_limits

from tests.vibration import sine_shapes, vibrate
from trainer.modal.identification import identify, mac

FIVE_HZ = 3.8, 4.9, 11.3, 14.3, 21.6
SEEDS, FIRST_SEED = 30, 1000  # apart from the seeds of the tests


@dataclass(frozen=True)
class Case:
    true_hz: tuple[float, ...] = FIVE_HZ
    damping: float = 0.015
    channels: int = 6
    rate_hz: int = 64
    seconds: int = 600
    noise: float = 0.1
    passages: int = 0

    @property
    def shapes(self):
        return sine_shapes(len(self.true_hz), self.channels) if self.channels > 1 else np.ones((len(self.true_hz), 1))

    def records(self, seed):
        rng = np.random.default_rng(FIRST_SEED + seed)
        load = np.repeat([0, 1, 0, 0], self.seconds * self.rate_hz // 4) if self.passages else None
        shake = partial(vibrate, rng, self.true_hz, self.damping, self.shapes, self.rate_hz, self.seconds, self.noise)
        return [shake(load) for _ in range(self.passages or 1)]


CASES = {
    "10 minutes, 6 channels": Case(),
    "2 minutes": Case(seconds=120),
    "Noise of 3 times each mode": Case(noise=3),
    "20 passages of 20 s": Case(seconds=20, passages=20),
    "Pairs 2 % and 0.5 % apart": Case((2.0, 2.04, 6.1, 6.13, 9), 0.01, rate_hz=100),
    "One channel": Case((2, 5.5, 5.8, 13), 0.01, 1, 100),
    "0.4 to 30 Hz, 20 channels": Case((0.4, 0.9, 1.2, 2.9, 30), 0.02, 20, 200),
    "5 % damping": Case(damping=0.05),
}
SIZES = (10, 20), (20, 40), (40, 60)  # block rows, and the highest order


def accuracy(case):
    misses, extras = [], 0
    for seed in range(SEEDS):
        modes, taken = identify(case.records(seed), case.rate_hz), set()
        for hz, shape in zip(case.true_hz, case.shapes, strict=True):
            distance = np.abs(modes.frequency_hz / hz - 1) + 0.02 * (1 - mac(modes.shapes, shape[None])[:, 0])
            if distance.min(initial=1) < 0.03 and (at := distance.argmin()) not in taken:
                taken.add(at)
                off_hz, off = modes.frequency_hz[at] - hz, modes.damping_ratio[at] - case.damping
                covered = abs(off_hz) < modes.frequency_error_hz[at], abs(off) < modes.damping_error[at]
                misses.append([off_hz / hz, off / case.damping, *covered])
        extras += len(modes) - len(taken)
    frequency, damping, *covered = np.array(misses).T
    shares = (np.abs(frequency) < 0.005, np.abs(damping) < 0.2, *covered)
    found = f"{len(misses)}/{SEEDS * len(case.true_hz)}"
    return f"{found:>9}{extras:7}{100 * rms(frequency):8.2f}" + "".join(f"{share.mean():10.0%}" for share in shares)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def ours(case, samples):
    return nearest(case, identify([samples], case.rate_hz).frequency_hz)


def pyoma(block_rows, order, errors, case, samples):
    hankel, spread = ssi.build_hank(samples.T, samples.T, block_rows, "cov", calc_unc=errors, nb=50)
    observability, states, outputs, *_ = ssi.SSI_fast(hankel, block_rows, order, step=2)
    poles_hz = ssi.SSI_poles(
        observability, states, outputs, order, 1 / case.rate_hz, step=2, calc_unc=errors, H=hankel, T=spread
    )[0]
    return np.median([nearest(case, hz) for hz in poles_hz.T[order // 4 :] if np.isfinite(hz).any()], axis=0)


def nearest(case, poles_hz):
    return poles_hz[np.nanargmin(np.abs(poles_hz[:, None] - case.true_hz), axis=0)]


def speed(case):
    records, ours_s = [case.records(seed)[0] for seed in range(6)], None
    methods = {"Spanward, with errors": ours} | {
        f"SSI, {r} rows, order {n}": partial(pyoma, r, n, False) for r, n in SIZES
    }
    if case.channels <= 6:
        methods["SSI, 20 rows, order 40, with errors"] = partial(pyoma, 20, 40, True)
    for method, find in methods.items():
        started = time.process_time()
        errors = np.array([find(case, samples) for samples in records]) / case.true_hz - 1
        spent_s = (time.process_time() - started) / len(records)
        ours_s = ours_s or spent_s
        print(f"{method:38}{1000 * spent_s:7.0f}{spent_s / ours_s:16.1f}{100 * rms(errors):14.2f}", flush=True)


def main():
    logging.disable(logging.INFO)
    print(f"{'':28}{'found':>9}{'extra':>7}{'RMS, %':>8}{'in 0.5 %':>10}{'damping':>10}{'errors cover both':>20}")
    for name, case in CASES.items():
        print(f"{name:28}{accuracy(case)}", flush=True)
    rng = np.random.default_rng(FIRST_SEED)
    noises = (rng.normal(size=(rng.choice([500, 3000, 12000]), rng.choice([1, 3, 6, 20]))) for _ in range(200))
    print(f"Modes in 200 records of white noise: {sum(len(identify([noise], 100)) for noise in noises)}")
    for name in "2 minutes", "10 minutes, 6 channels", "0.4 to 30 Hz, 20 channels":
        print(f"\n{name:38}{'ms':>7}{'times Spanward':>16}{'RMS error, %':>14}")
        speed(CASES[name])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
