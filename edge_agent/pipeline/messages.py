"""The `result` and `alarm` messages. msgspec writes a number that is not finite as null."""

import hashlib
import math
from typing import TYPE_CHECKING, Literal, get_args

import msgspec

SCHEMA = 1

State = Literal["alarm", "no_data", "watch", "sensor_fault", "outside_baseline", "learning", "normal"]
STATES_BY_PRECEDENCE: tuple[State, ...] = get_args(State)
FaultKind = Literal["flat", "clip", "spikes", "noise", "gain", "skew", "orientation", "unit", "rate", "gap"]
Clock = Literal["synced", "unsynced", "relative"]
Cause = Literal["change", "peak", "attention"]
PlaceKind = Literal["stiffness", "support", "bearing"]
if not TYPE_CHECKING:
    # This release writes only the words above, and reads any: a hub must keep the alarm of a newer gateway.
    # A hub of release 0.1 refuses a message with any other state, fault kind, clock or cause.
    State = FaultKind = Clock = Cause = PlaceKind = str


class Fault(msgspec.Struct, frozen=True):
    node: str
    channel: str | None  # None where the whole node is meant
    kind: FaultKind
    detail: str = ""


class ChannelLevels(msgspec.Struct, frozen=True):
    """Before the filter. The peak is the true one, between the samples that the node itself took."""

    peak_m_s2: float | None
    rms_m_s2: float | None
    rmse_m_s2: float | None = None  # of the predictor
    tilt_mrad: float | None = None  # of this axis towards the sky, from what the baseline expects
    peak_limit_m_s2: float | None = None  # the site file's
    shock_limit_m_s2: float | None = None  # learned


class Mode(msgspec.Struct, frozen=True):
    """One mode of the baseline. `baseline_hz` names it from result to result."""

    baseline_hz: float
    frequency_hz: float | None
    damping_ratio: float | None
    shift_percent: float | None  # from what the baseline expects at this temperature and load


class Place(msgspec.Struct, frozen=True):
    """A stretch of the bridge, from its first support, where a change of this kind would fit the evidence."""

    from_m: float
    to_m: float
    kind: PlaceKind
    loss_percent: float | None = None  # of the stiffness over 5 % of a span, or of the support's
    loss_range_percent: tuple[float, float] | None = None  # holds the truth nine times in ten


class WorksStep(msgspec.Struct, frozen=True):
    """What the latest declared works did to the bridge, as far as that has been learned."""

    name: str
    segments_left: int
    shift_percent: float | None  # of all frequencies
    added_mass_percent: float | None  # None if the step does not fit added mass


class Traffic(msgspec.Struct, frozen=True):
    """Of one passage. Each error holds the truth nine times in ten."""

    speed_m_s: float | None = None
    speed_m_s_error: float | None = None
    direction: int | None = None  # 1 from the first support towards the last, or -1
    deflection_mm: float | None = None  # the largest at any node
    deflection_mm_error: float | None = None
    reason: str | None = None  # why a figure is missing


class Strain(msgspec.Struct, frozen=True):
    """Of one gauge since the result before, which takes in any quiet time between the two."""

    range_microstrain: float | None  # within the segment
    cycles: tuple[tuple[float, float], ...]  # range in MPa, and count
    fatigue_damage: float | None  # Miner's sum; None if nothing could be counted
    recorded_s: float  # that were counted


class Thresholds(msgspec.Struct, frozen=True):
    di: float | None = None  # 99 % of healthy segments stay below
    di_rmse: float | None = None
    watch: float | None = None  # these two apply to `evidence`
    alarm: float | None = None


class Result(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", tag="result"):
    schema: int = SCHEMA
    site: str
    group: str
    id: str
    stream: str = ""  # the store gives these two
    seq: int = 0
    start: str
    end: str
    clock: Clock = "synced"
    model: str | None = None
    di: float | None = None
    di_rmse: float | None = None
    evidence: float | None = None  # the distance of the residuals smoothed over segments, which drives the state
    state: State
    reason: str | None = None  # why it was not scored
    outside: str | None = None  # which conditions the baseline never saw
    faults: tuple[Fault, ...] = ()
    coverage: float = 1.0
    thresholds: Thresholds = Thresholds()
    detectable_percent: float | None = None  # roughly the least fall of the first frequency that would raise an alarm
    temperature: float | None = None
    thermometer: str | None = None  # stuck or wrong, if that reading is not believed
    slow: dict[str, float] = {}  # the slow channels that have a fresh value
    stale: tuple[str, ...] = ()  # and those that have none
    channels: dict[str, ChannelLevels] = {}
    peak_rate_hz: float | None = None  # of the slowest node
    peak_band_hz: float | None = None  # the peaks are right up to here
    modes: tuple[Mode, ...] = ()
    senses: dict[str, float] = {}  # each one's share of the evidence
    tilt: dict[str, float] = {}  # by node, mrad from what the baseline expects
    places: tuple[Place, ...] = ()  # the likeliest first
    works: WorksStep | None = None
    traffic: Traffic | None = None
    strain: dict[str, Strain] = {}


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    channels: tuple[str, ...] = ()  # those that changed most, first
    peak_m_s2: float | None = None  # of a `peak` alarm
    limit_m_s2: float | None = None
    modes: tuple[Mode, ...] = ()
    temperature: float | None = None
    faults: tuple[Fault, ...] = ()
    tilt: dict[str, float] = {}
    places: tuple[Place, ...] = ()


class Waveform(msgspec.Struct, frozen=True):
    start: str
    rate_hz: float
    channels: dict[str, list[float | None]]  # m/s2 about the mean


class Alarm(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", tag="alarm"):
    schema: int = SCHEMA
    site: str
    group: str
    id: str
    stream: str = ""
    seq: int = 0
    alarm_id: str  # shared by the events of one alarm
    cause: Cause
    event: Literal["raised", "cleared", "acknowledged"]
    since: str
    time: str  # of this event
    model: str | None = None
    explanation: Explanation
    waveform: Waveform | None = None
    by: str | None = None  # who acknowledged it, and why
    note: str | None = None
    follows: str | None = None  # the `alarm_id` of the standing alarm that this one outgrew
    count: int = 1  # how often the site's limit on peaks had been passed under this alarm, by the time of this event


def message_id(*parts: object) -> str:
    """The same parts give the same id, so a receiver knows a repeat."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:24]


def precedence(state: State) -> float:
    """Lowest for the worst. A state that this release does not know comes just before `watch`."""
    known = state in STATES_BY_PRECEDENCE
    return STATES_BY_PRECEDENCE.index(state) if known else STATES_BY_PRECEDENCE.index("watch") - 0.5


def figures(value: float) -> float | None:
    """As many as a message needs."""
    return float(f"{value:.5g}") if math.isfinite(value) else None


def worst(*states: State) -> State:
    return min(states, key=precedence)
