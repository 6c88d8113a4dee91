"""Recovers the even grid that a file's rounded, jittered or repeated time stamps stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.table import Chunk, join
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Block, Floats, Ints, rfc3339

_PIECE_ROWS = 1 << 15  # fitted with one line
_FEWEST_ROWS = 16  # that tell a rate
_EXACT_NS = 1000
_SILENT_NS = 600 * NS_PER_S
_SLOWEST_PACKETS_NS = 2 * NS_PER_S


@dataclass(frozen=True)
class _Beat:
    """How a stretch of stamps usually advances."""

    step_ns: float
    resolution_ns: int
    regular: bool  # each sample has a stamp of its own, near its true time
    reach: int  # rows within which a late stamp is caught up
    slack_ns: float = 0.0  # how far the clock is seen to be corrected
    exact_hz: float | None = None  # the rate, where every stamp lies on its grid

    @property
    def coarse(self) -> bool:
        """Whether the clock ticks more slowly than the samples, and so is right only as it ticks."""
        return self.resolution_ns > 2 * self.step_ns


class Cadence:
    """Turns the rows of one node into blocks. It holds the last run back until its end is known."""

    def __init__(self, place: str, node: str, expected_hz: float | None) -> None:
        self._place, self._node, self._expected_hz = place, node, expected_hz
        self._held: Chunk | None = None
        self._rate_hz: float | None = None
        self._due_ns: int | None = None  # set while a run is part way through
        self._given_ns: int | None = None  # the last stamp that went into a block

    @property
    def held_from_ns(self) -> int | None:
        if self._held is None:
            return None
        return int(self._held.t_ns[0]) if self._due_ns is None else self._due_ns

    def push(self, chunk: Chunk) -> list[Block]:
        rows = _own_rows(chunk)
        if len(rows.t_ns):
            self._held = join([self._held, rows]) if self._held else rows
        if self._held is None:
            return []
        if chunk.t_ns[-1] - self._held.t_ns[-1] > _SILENT_NS:
            return self.finish()
        return list(self._release(self._held, final=False)) if len(self._held.t_ns) >= _PIECE_ROWS else []

    def finish(self) -> list[Block]:
        return list(self._release(self._held, final=True)) if self._held else []

    def _release(self, rows: Chunk, final: bool) -> Iterator[Block]:
        if exact := self._exact(rows.t_ns):
            beat, gaps = exact
        else:
            beat = self._beat(rows.t_ns)
            if (ordered := self._in_order(rows, beat)) is not rows:
                rows, beat = ordered, self._beat(ordered.t_ns)
            gaps = _gaps(rows.t_ns, beat)
        self._held = None
        for start, end in pairwise([0, *gaps, len(rows.t_ns)]):
            while end - start > _PIECE_ROWS * 3 // 2:
                yield from self._blocks(rows, start, start + _PIECE_ROWS, beat)
                start += _PIECE_ROWS
            if end == len(rows.t_ns) and not final:
                self._held = Chunk(rows.t_ns[start:], rows.values[start:])
            else:
                yield from self._blocks(rows, start, end, beat)
                self._due_ns = None

    def _exact(self, t_ns: Ints) -> tuple[_Beat, list[int]] | None:
        """The beat and the gaps of stamps that need no fitting: runs at exactly a known rate, as Spanward writes."""
        rate_hz = self._rate_hz or self._expected_hz
        if not rate_hz or (self._given_ns is not None and t_ns[0] <= self._given_ns):
            return None
        steps, step_ns = np.diff(t_ns), round(NS_PER_S / rate_hz)
        gaps = np.flatnonzero((steps < step_ns - _EXACT_NS) | (steps > step_ns + _EXACT_NS)) + 1
        if len(gaps) >= len(t_ns) // _FEWEST_ROWS or (steps[gaps - 1] < 1.5 * step_ns).any():
            return None
        firsts, lasts = np.append(0, gaps), np.append(gaps, len(t_ns)) - 1
        drift_ns = t_ns[lasts] - t_ns[firsts] - (lasts - firsts) * (NS_PER_S / rate_hz)
        if np.abs(drift_ns).max() > _EXACT_NS or (lasts == firsts)[1:-1].any():
            return None
        return _Beat(NS_PER_S / rate_hz, 1, True, 8, exact_hz=rate_hz), gaps.tolist()

    def _beat(self, t_ns: Ints) -> _Beat:
        beat = _beat(t_ns[:_PIECE_ROWS])
        if beat is not None:
            return beat
        rate_hz = self._rate_hz or (self._expected_hz if len(t_ns) == 1 else None)
        if rate_hz is None:
            problem = f"the times from {spell(t_ns[0])} are too few or too coarse to tell the rate"
            raise InputError(f"{self._place}: {problem}; export finer times, or give --time-column none and --rate HZ")
        return _Beat(NS_PER_S / rate_hz, _resolution_ns(t_ns) if len(t_ns) > 1 else 1, False, len(t_ns))

    def _in_order(self, rows: Chunk, beat: _Beat) -> Chunk:
        """Sorts rows that were written out of turn and drops those written twice, where the stamps allow it."""
        steps = np.diff(rows.t_ns, prepend=rows.t_ns[0] - 1 if self._given_ns is None else self._given_ns)
        if steps.min() > 0:
            return rows
        order = np.argsort(rows.t_ns, kind="stable")
        t_ns, values = rows.t_ns[order], rows.values[order]
        same = ((values[1:] == values[:-1]) | np.isnan(values[1:])).all(axis=1)
        fresh = np.concatenate([[True], (np.diff(t_ns) > 0) | ~same])
        mended = Chunk(t_ns[fresh], values[fresh])
        follows = self._given_ns is None or t_ns[0] > self._given_ns
        if follows and beat.resolution_ns < 1.01 * beat.step_ns and (np.diff(mended.t_ns) > beat.step_ns / 2).all():
            return mended
        if steps.min() > -2 * beat.step_ns:
            return rows
        at = int(steps.argmin())
        back = f"the time goes back from {spell(rows.t_ns[at] - steps[at])} to {spell(rows.t_ns[at])}"
        remedy = "split the file there, or give --timezone if the clocks were put back"
        raise InputError(f"{self._place}: {back}; {remedy}")

    def _blocks(self, rows: Chunk, start: int, end: int, beat: _Beat) -> Iterator[Block]:
        t_ns = rows.t_ns[start:end]
        line = self._line(t_ns, beat)
        if line is None:
            middle = (start + end) // 2
            yield from self._blocks(rows, start, middle, beat)
            yield from self._blocks(rows, middle, end, beat)
            return
        first_ns, rate_hz = line
        self._rate_hz = rate_hz
        if self._due_ns is not None and abs(first_ns - self._due_ns) > _EXACT_NS:
            # Pieces of one run must meet, so this one starts where the last ended and still ends on its own line.
            span_ns = len(t_ns) * NS_PER_S / rate_hz
            first_ns, rate_hz = self._due_ns, rate_hz * span_ns / max(span_ns + (first_ns - self._due_ns), span_ns / 2)
        block = Block(self._node, first_ns, rate_hz, rows.values[start:end])
        self._due_ns, self._given_ns = block.end_ns, int(t_ns[-1])
        yield block

    def _line(self, t_ns: Ints, beat: _Beat) -> tuple[int, float] | None:
        """The first time and the rate of evenly spaced samples, or None if the clock wanders too far for one line."""
        origin_ns, count = int(t_ns[0]), len(t_ns)
        if beat.exact_hz:
            return _snap(origin_ns, beat.exact_hz, _EXACT_NS), beat.exact_hz
        elapsed, index = (t_ns - origin_ns).astype(float), np.arange(count, dtype=float)
        known = [rate_hz for rate_hz in (self._expected_hz, self._rate_hz) if rate_hz]
        for rate_hz in known if count > 1 else ():
            if np.ptp(elapsed - index * (NS_PER_S / rate_hz)) <= _EXACT_NS:
                return _snap(origin_ns, rate_hz, _EXACT_NS), rate_hz
        ticks = np.flatnonzero(np.diff(t_ns) > 0) + 1 if beat.coarse else slice(None)
        if count < _FEWEST_ROWS or len(index[ticks]) < 2:
            usual_hz = NS_PER_S / beat.step_ns
            rate_hz = next((rate_hz for rate_hz in known if abs(rate_hz / usual_hz - 1) < 0.02), usual_hz)
            return _anchor(origin_ns, elapsed - index * (NS_PER_S / rate_hz), rate_hz, beat), rate_hz
        elapsed, index = elapsed[ticks], index[ticks]
        centred = index - index.mean()
        step_ns = float(centred @ elapsed / (centred @ centred))
        spread_ns = np.ptp(elapsed - index * step_ns)
        if count >= 4 * max(_FEWEST_ROWS, beat.reach) and spread_ns > _wander_limit(elapsed - index * step_ns, beat):
            return None
        fitted_hz = NS_PER_S / step_ns
        for rate_hz in *known, *(float(f"{fitted_hz:.{figures}g}") for figures in (2, 3, 4)), fitted_hz:
            late_ns = elapsed - index * (NS_PER_S / rate_hz)
            if np.ptp(late_ns) <= max(1.15 * spread_ns + _EXACT_NS, 0.9 * step_ns * beat.coarse):
                break
        return _anchor(origin_ns, late_ns, rate_hz, beat), rate_hz


def spell(t_ns: int | np.integer) -> str:
    """A time for a message: a date, or the seconds since the logger started."""
    return rfc3339(int(t_ns)) if t_ns >= YEAR_2000_NS else f"{t_ns / NS_PER_S:.3f} s"


def _own_rows(chunk: Chunk) -> Chunk:
    """Drops the empty rows that lie between a node's samples because another node or a slow channel wrote them."""
    t_ns, keep = chunk.t_ns, ~np.isnan(chunk.values[:, 0])
    if keep.all():
        return chunk
    empty = np.flatnonzero(~keep)
    keep[empty] = ~np.isnan(chunk.values[empty]).all(axis=1)
    filled_ns = t_ns[keep]
    if len(filled_ns) > 1:
        every = len(filled_ns) // 499 + 1
        apart = np.diff(t_ns) > 0.75 * np.median(filled_ns[1::every] - filled_ns[:-1:every])
        keep |= np.append(apart, True) & np.append(True, apart)
    return chunk if keep.all() else Chunk(t_ns[keep], chunk.values[keep])


def _beat(t_ns: Ints) -> _Beat | None:
    steps = np.diff(t_ns)
    forward = steps[steps > 0]
    if len(forward) < min(len(steps), 2) or not len(forward):
        return None
    resolution_ns = _resolution_ns(t_ns[:: len(t_ns) // 499 + 1])
    low, median, high = np.sort(steps)[np.rint(np.array([0.1, 0.5, 0.9]) * (len(steps) - 1)).astype(int)]
    packet_ns = _packet_ns(steps, median)
    if not packet_ns and low > 0.7 * median > 0 and resolution_ns < median / 4:
        # A host that stamps on arrival corrects its clock: back by bunching samples, and forward by a false gap.
        bunched = np.diff(np.flatnonzero(steps > median / 2)).max(initial=1) - 1
        slack_ns = 2.0 * median * bunched if bunched > 1 else 0.0
        return _Beat(float(forward[abs(forward - median) < median / 2].mean()), resolution_ns, True, 8, slack_ns)
    if median <= 0 or packet_ns:
        # The first and the last tick or packet may be there only in part.
        long = np.flatnonzero(steps > packet_ns / 2)
        steps = steps[long[0] + 1 : long[-1] + 1]
    usual = max(high, np.median(forward), packet_ns)
    regular = bool(low > 0.7 * usual)
    counted = steps[(steps > 0 if regular and resolution_ns < usual / 4 else steps > -usual)]
    step_ns = float(counted[counted <= (1.5 if low >= usual / 2 else 5) * usual].mean())
    if median <= 0 and usual < 1.5 * resolution_ns:
        step_ns = _step_within_ticks(np.diff(t_ns), resolution_ns) or step_ns
    if step_ns <= 0:
        return None
    return _Beat(step_ns, resolution_ns, regular, 8 if regular else max(16, round(3 * usual / step_ns)))


def _step_within_ticks(steps: Ints, resolution_ns: int) -> float | None:
    """From the rows in each tick of a coarse clock that has no gap at either end."""
    ticks = np.flatnonzero(steps > 0)
    single = steps[ticks] < 1.5 * resolution_ns
    rows = np.diff(ticks)[single[1:] & single[:-1]]
    return float(resolution_ns / rows.mean()) if len(rows) else None


def _packet_ns(steps: Ints, median: float) -> float:
    """The wait between packets, where a host stamps each one's samples all but together; otherwise 0."""
    brief = steps[(steps > 0) & (steps < _SLOWEST_PACKETS_NS)]
    waits = brief[brief > 20 * median]
    return float(np.median(waits)) if median > 0 and len(waits) > 3 and waits.sum() > 0.8 * brief.sum() else 0.0


def _resolution_ns(t_ns: Ints) -> int:
    """The coarsest decimal place that the stamps are rounded to."""
    for resolution_ns in 60 * NS_PER_S, *(10**power for power in range(9, 3, -1)):
        if ((t_ns + _EXACT_NS) % resolution_ns <= 2 * _EXACT_NS).all():
            return resolution_ns
    return 1


def _gaps(t_ns: Ints, beat: _Beat) -> list[int]:
    """Rows that follow a gap: a long step that the stamps after it do not catch up."""
    steps = np.diff(t_ns)
    gaps = np.flatnonzero(steps > 1.5 * beat.step_ns + beat.slack_ns) + 1
    if (steps[gaps - 1] < 4 * beat.reach * beat.step_ns).any():
        late_ns = (t_ns - t_ns[0]) - np.arange(len(t_ns)) * beat.step_ns
        # The latest stamp within reach before each step, and the earliest within reach after it.
        before = np.maximum.reduceat(late_ns, np.column_stack([(gaps - beat.reach).clip(0), gaps]).ravel())[::2]
        ends = np.column_stack([gaps, (gaps + beat.reach).clip(max=len(t_ns))]).ravel()
        after = np.minimum.reduceat(np.append(late_ns, np.inf), ends)[::2]
        gaps = gaps[after - before > beat.step_ns / 2]
    if not (gaps[_FEWEST_ROWS:] - gaps[:-_FEWEST_ROWS] == _FEWEST_ROWS).any():
        return list(gaps.tolist())
    found: list[int] = []
    for series in np.split(gaps, np.flatnonzero(np.diff(gaps) > 1) + 1):
        # A gap after every sample is a stretch at a slower rate.
        slower = _beat(t_ns[series]) if _FEWEST_ROWS < len(series) < len(t_ns) - 1 else None
        found += [int(series[0]), *series[_gaps(t_ns[series], slower)].tolist()] if slower else series.tolist()
    return found


def _wander_limit(late_ns: Floats, beat: _Beat) -> float:
    """How far stamps may stray from one line before it is the clock that moves, and not their own scatter."""
    scatter_ns = np.percentile(np.abs(np.diff(late_ns)), 99.9 if not beat.regular else 95)
    return float(max(beat.step_ns / 2, 4 * scatter_ns, 2 * beat.slack_ns))


def _anchor(origin_ns: int, late_ns: Floats, rate_hz: float, beat: _Beat) -> int:
    """The time of the first sample, from how late each stamp is against an even grid from the first stamp."""
    if beat.coarse:
        return _snap(origin_ns + round(late_ns.max()), rate_hz, beat.step_ns)
    doubt_ns = 0.6 * min(float(np.ptp(late_ns)), beat.resolution_ns) + 4 * late_ns.std() / len(late_ns) ** 0.5
    if len(late_ns) < _FEWEST_ROWS and beat.resolution_ns < beat.step_ns / 4:
        doubt_ns = max(doubt_ns, beat.resolution_ns)
    return _snap(origin_ns + round(late_ns.mean()), rate_hz, doubt_ns + _EXACT_NS)


def _snap(t_ns: int, rate_hz: float, doubt_ns: float) -> int:
    """The nearest tick of the grid that counts from 1970, if the stamps cannot tell it from this time."""
    if rate_hz != round(rate_hz, 3):
        return t_ns
    ns, ticks = 1000 * NS_PER_S, round(rate_hz * 1000)
    tick_ns = (2 * t_ns * ticks + ns) // (2 * ns) * ns // ticks
    return tick_ns if abs(tick_ns - t_ns) <= doubt_ns else t_ns
