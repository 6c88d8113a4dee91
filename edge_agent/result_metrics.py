"""The newest results as Prometheus metrics, under the same names on a gateway and on a hub."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric

from edge_agent.pipeline.messages import Result, Traffic
from firmware_bridge.samples import NS_PER_S, parse_rfc3339

Samples = list[tuple[dict[str, str], float | None]]
Families = Mapping[str, tuple[str, Samples]]  # by name: the meaning and the samples


def metrics_of(sites: Iterable[tuple[dict[str, str], Families]]) -> Iterator[Metric]:
    """Each comes with the labels that its samples share. A value that is missing has no sample."""
    metrics: dict[str, Metric] = {}
    for shared, families in sites:
        for name, (meaning, samples) in families.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = metrics.setdefault(name, Metric(f"spanward_{name.removesuffix('_total')}", meaning, kind))
            for labels, value in samples:
                if value is not None:
                    metric.add_sample(f"spanward_{name}", shared | labels, float(value))
    return iter(metrics.values())


def result_families(site: str, result: Result) -> tuple[dict[str, str], Families]:
    traffic, modes = result.traffic or Traffic(), [({"mode": f"{each.baseline_hz:g}"}, each) for each in result.modes]
    singles = {
        "result_timestamp_seconds": ("Start of the segment that the values below are of", seconds(result.start)),
        "di": ("Damage index", result.di),
        "di_rmse": ("Damage index by the published method", result.di_rmse),
        "evidence": ("Evidence of change, which decides the state", result.evidence),
        "evidence_alarm_threshold": ("The evidence that raises an alarm", result.thresholds.alarm),
        "temperature_celsius": ("Temperature", result.temperature),
        "speed_meters_per_second": ("Speed of the train", traffic.speed_m_s),
        "deflection_meters": ("Largest deflection at a node", traffic.deflection_mm and traffic.deflection_mm / 1000),
    }
    families: dict[str, tuple[str, Samples]] = {name: (text, [({}, value)]) for name, (text, value) in singles.items()}
    peaks: Samples = [({"channel": name}, each.peak_m_s2) for name, each in result.channels.items()]
    strains: Samples = [({"gauge": name}, each.range_microstrain) for name, each in result.strain.items()]
    families |= {
        "frequency_hertz": ("Natural frequency", [(labels, each.frequency_hz) for labels, each in modes]),
        "frequency_shift_percent": ("From what was expected", [(labels, each.shift_percent) for labels, each in modes]),
        "tilt_milliradians": ("From what was expected", [({"node": name}, mrad) for name, mrad in result.tilt.items()]),
        "peak_meters_per_second_squared": ("Peak acceleration", peaks),
        "strain_range_microstrain": ("Range of strain", strains),
    }
    return {"site": site, "group": result.group}, families


def seconds(time: str | None) -> float | None:
    return parse_rfc3339(time) / NS_PER_S if time else None
