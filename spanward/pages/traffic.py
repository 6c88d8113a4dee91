"""What a period's traffic did: peaks against speed, and fatigue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from spanward.archive.summary import Fatigue, Summary
from spanward.pages.drawing.axes import log_axis, measured_axis, value_axis
from spanward.pages.drawing.charts import Chart, Points, column

_YEAR_S, _BARS = 365.25 * 86400, 40


@dataclass
class GaugeLife:
    name: str
    fatigue: Fatigue
    period_s: float

    @property
    def period_damage(self) -> float:
        """Taking the time that was not recorded to be like the rest."""
        return self.fatigue.damage * max(self.period_s / (self.fatigue.recorded_s or 1), 1)

    @property
    def years(self) -> float | None:
        """To a sum of 1, from none. None if no cycle passed the cut-off."""
        return self.fatigue.recorded_s / self.fatigue.damage / _YEAR_S if self.fatigue.damage > 0 else None

    @property
    def histogram(self) -> Chart | None:
        if not (cycles := self.fatigue.cycles):
            return None
        step_mpa = max(cycles) // _BARS + 1
        bars: dict[float, float] = {}
        for range_mpa, count in cycles.items():
            middle_mpa = (range_mpa // step_mpa + 0.5) * step_mpa
            bars[middle_mpa] = bars.get(middle_mpa, 0) + count
        middles_mpa, counts = column(sorted(bars.items())).T
        points = Points(measured_axis(0, middles_mpa[-1] + step_mpa, "MPa"), middles_mpa, "MPa")
        y, ranges = log_axis(0.3, 2 * max(counts.max(), 5)), (np.full(len(counts), 0.3), counts)
        return Chart("cycles", f"Stress ranges at {self.name}", "cycles", points, y, counts, ranges, note="log scale")


def gauge_lives(days: Iterable[Summary], period_s: float) -> list[GaugeLife]:
    """The most damaged first."""
    totals: dict[str, Fatigue] = {}
    for day in days:
        for name, each in day.fatigue.items():
            totals.setdefault(name, Fatigue()).add(each.recorded_s, each.damage, each.cycles.items())
    lives = [GaugeLife(name, fatigue, period_s) for name, fatigue in totals.items()]
    return sorted(lives, key=lambda life: (-life.period_damage, -max(life.fatigue.cycles, default=0)))


def resonance_chart(summaries: Sequence[Summary], by_day: bool) -> Chart | None:
    """A dot for each passage or, of days, for the largest peak at each speed."""
    pairs = [pair for each in summaries for pair in each.peak_by_speed.items()]
    if by_day:
        pairs = list(dict(sorted(pairs)).items())
    if not pairs:
        return None
    speeds_km_h, peaks_m_s2 = column(pairs).T
    points = Points(value_axis(speeds_km_h.min(), speeds_km_h.max(), least_span=10), speeds_km_h, "km/h")
    note = f"{'the largest at each' if by_day else 'against'} speed in km/h; a hump is a resonance"
    return Chart("", "Peak against speed", "m/s²", points, value_axis(0, peaks_m_s2.max()), peaks_m_s2, note=note)
