"""What an alarm says. It tells that the response changed, never that the bridge is safe or unsafe."""

from datetime import datetime
from statistics import median

import numpy as np

from edge_agent.pipeline.alarms.shocks import Strike
from edge_agent.pipeline.messages import Explanation, Fault, Place, Result, Waveform, figures
from firmware_bridge.samples import Floats, rfc3339

_TOLD_TILT_MRAD = 0.5
_WAVEFORM_VALUES = 6000
_WAVEFORM_CHANNELS = 6
_LASTING = {
    "watch": "The response has differed a little from the baseline for weeks",
    "sensor_fault": "A sensor has been at fault for a week",
    "outside_baseline": "Conditions have been outside the baseline for weeks, so small changes go unseen",
}


def of_change(result: Result, since_ns: int, channels: tuple[str, ...]) -> Explanation:
    since = datetime.fromisoformat(rfc3339(since_ns))
    parts = [f"The response has changed since {since.day} {since:%b %Y, %H:%M} UTC."]
    shifts = [(mode.baseline_hz, mode.shift_percent) for mode in result.modes if mode.shift_percent is not None]
    if shifts:
        # In frost all may read high, and the mode that tells is the one that stayed behind.
        usual = median(shift for _, shift in shifts)
        ranked = sorted(shifts, key=lambda pair: -abs(pair[1] - usual))
        told = [f"{shift:+.1f} % at {hz:.1f} Hz" for hz, shift in ranked[:3]]
        told += [f"about {median(shift for _, shift in ranked[3:]):+.1f} % in the others"] if ranked[3:] else []
        parts.append(f"Frequencies against the baseline: {', '.join(told)}.")
    if tilts := [f"{node} by {mrad:.1f} mrad" for node, mrad in result.tilt.items() if mrad >= _TOLD_TILT_MRAD]:
        parts.append(f"Tilted: {', '.join(tilts)}.")
    if result.places:
        parts.append(f"It would fit {', or '.join(map(_place_in_words, result.places))}.")
    if channels:
        parts.append(f"It shows most in {', '.join(channels)}.")
    return explain(result, " ".join(parts), channels)


def _place_in_words(place: Place) -> str:
    changes = {
        "stiffness": "a loss of stiffness",
        "support": "a moved or softer support",
        "bearing": "a seized bearing",
    }
    return f"{changes[place.kind]} between {place.from_m:.1f} and {place.to_m:.1f} m"


def of_strike(strike: Strike) -> Explanation:
    summary = f"{strike.channel} reached {strike.peak_m_s2:.3g} m/s², above the limit of {strike.limit_m_s2:.3g} m/s²."
    if strike.learned:
        summary += " That is far more than traffic gives: something may have struck the bridge, or given way."
    peak, limit = figures(strike.peak_m_s2), figures(strike.limit_m_s2)
    return Explanation(summary=summary, channels=(strike.channel,), peak_m_s2=peak, limit_m_s2=limit)


def of_slow_limit(name: str, value: float, limit: float, unit: str) -> Explanation:
    shown, bound = (f"{number:.6g} {unit}".rstrip() for number in (value, limit))
    side = "above" if value > limit else "below"
    return Explanation(summary=f"{name} reads {shown}, {side} its limit of {bound}.", channels=(name,))


def of_lasting(result: Result) -> Explanation:
    return explain(result, f"{_LASTING.get(result.state, _LASTING['watch'])}.")


def of_tilt(result: Result) -> Explanation:
    return explain(result, "A sensor has turned. Its mounting, or the part that carries it, may have moved.")


def explain(result: Result, opening: str, channels: tuple[str, ...] = ()) -> Explanation:
    air = "No temperature is known." if result.temperature is None else f"It is {result.temperature:.1f} °C."
    summary = f"{opening} {air} {sensor_health(result.faults)}"
    return Explanation(
        summary=summary,
        channels=channels,
        modes=result.modes,
        temperature=result.temperature,
        faults=result.faults,
        tilt=result.tilt,
        places=result.places,
    )


def sensor_health(faults: tuple[Fault, ...]) -> str:
    named = "; ".join(f"{fault.channel or fault.node} {fault.kind} ({fault.detail})" for fault in faults)
    return f"Sensor faults: {named}." if faults else "No sensor fault was found."


def waveform(t_ns: int, rate_hz: float, names: tuple[str, ...], samples: Floats) -> Waveform:
    """The strongest channels around their peak, at their own rate, capped in size."""
    present = np.isfinite(samples)
    vibration = samples - np.where(present, samples, 0).sum(axis=0, dtype=float) / present.sum(axis=0).clip(1)
    size = np.abs(np.nan_to_num(vibration))
    columns = np.sort(np.argsort(-size.max(axis=0))[:_WAVEFORM_CHANNELS])
    count = min(_WAVEFORM_VALUES // len(columns), len(samples))
    first = min(max(int(size.max(axis=1).argmax()) - count // 3, 0), len(samples) - count)
    shown = vibration[first : first + count].round(5)
    channels = {names[c]: [None if value != value else value for value in shown[:, c].tolist()] for c in columns}
    return Waveform(rfc3339(t_ns + round(first * 1e9 / rate_hz)), rate_hz, channels)
