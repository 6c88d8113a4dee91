"""The alarm records of one group: raised, cleared when the evidence goes, and open until acknowledged."""

import dataclasses
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.alarms import explanation
from edge_agent.pipeline.alarms.shocks import Strike
from edge_agent.pipeline.events import Acknowledge
from edge_agent.pipeline.messages import Alarm, Cause, Explanation, Result, Waveform, message_id
from firmware_bridge.samples import NS_PER_S, SlowReading, rfc3339
from firmware_bridge.slow_channels import SlowChannel

_WEEK_NS = 7 * 86400 * NS_PER_S
# A healthy bridge's wander, or a heat wave, lasts a week or two. Only a sensor's fault is told sooner than this.
_LONG_UNEASE_NS = 4 * _WEEK_NS
_UNEASY = "watch", "sensor_fault", "outside_baseline"
_MOST_OPEN = 200
# A fault or a watch that comes and goes is still one: only this many normal results in a row end it.
_CALM_RESULTS = 3
# A slow channel that hovers at its limit makes one alarm.
_BACK_WITHIN_NS = 3600 * NS_PER_S

Subject = str  # one of these, or "slow" and a slow channel's name
_CAUSES: dict[Subject, Cause] = {
    "change": "change",
    "peak": "peak",
    "tilt": "attention",
    "lasting": "attention",
    "works": "attention",
    "slow": "peak",
}


@dataclass
class Records:
    active: dict[Subject, Alarm] = field(default_factory=dict)
    open: dict[str, Alarm] = field(default_factory=dict)  # by alarm_id, oldest first
    struck_ns: int = 0
    uneasy_since_ns: int | None = None
    calm: int = 0
    watched_ns: int = 0  # of that unease, the time without a sensor's fault
    judged_ns: int | None = None  # the start of the last segment
    forgotten: int = 0  # open records beyond the bound
    beyond_ns: dict[str, tuple[int, int]] = field(default_factory=dict)  # by slow channel, its latest time past a limit

    @property
    def on_the_bridge(self) -> bool:
        return any(alarm.cause != "attention" for alarm in self.active.values())

    @property
    def change(self) -> Alarm | None:
        """The newest standing alarm on a change of the response."""
        return self.active.get("change")

    def copy(self) -> "Records":
        return dataclasses.replace(self, active=dict(self.active), open=dict(self.open))


class Alarms:
    def __init__(self, site: str, group: str) -> None:
        self._site, self._group = site, group
        self.state = Records()

    def on_strike(self, strike: Strike) -> list[Alarm]:
        around = strike.around
        cleared = self._clear("peak", strike.t_ns, Explanation(summary="Another peak follows."))
        # Two nodes may pass a limit on one sample, and the one that arrives later be far higher.
        era = f"{around.boot} {around.node}" if strike.t_ns == self.state.struck_ns else around.boot
        self.state.struck_ns = strike.t_ns
        shown = explanation.waveform(around.t_ns, around.rate_hz, strike.channels, around.samples)
        return [
            *cleared,
            self._raise("peak", strike.t_ns, strike.t_ns, era, None, explanation.of_strike(strike), shown),
        ]

    def on_slow_reading(self, reading: SlowReading, channel: SlowChannel) -> list[Alarm]:
        subject, t_ns, span_ns = f"slow {reading.name}", reading.t_ns, self.state.beyond_ns.get(reading.name)
        if (value := channel.value(reading.value)) is None:
            return []
        if (limit := channel.limit_passed(value)) is None:
            if span_ns and t_ns - span_ns[1] >= _BACK_WITHIN_NS:
                return self._clear(subject, t_ns, Explanation(summary=f"{reading.name} is back within its limits."))
        elif span_ns and subject in self.state.active:
            self.state.beyond_ns[reading.name] = span_ns[0], max(span_ns[1], t_ns)
        elif not (span_ns and span_ns[0] <= t_ns <= span_ns[1]):  # or it is an old reading, sent again
            self.state.beyond_ns[reading.name] = t_ns, t_ns
            told = explanation.of_slow_limit(reading.name, value, limit, channel.unit)
            return [self._raise(subject, t_ns, t_ns, None, None, told, None)]
        return []

    def keep_slow(self, names: Container[str]) -> None:
        """No reading would ever clear the alarm of a channel that has left the site file. Its record stays open."""
        for name in [name for name in self.state.beyond_ns if name not in names]:
            del self.state.beyond_ns[name]
            self.state.active.pop(f"slow {name}", None)

    def on_result(
        self,
        result: Result,
        segment: Segment,
        changed_ns: int | None,
        channels: Callable[[], tuple[str, ...]],
        worse_since_ns: int | None = None,
        settling: bool = False,
    ) -> list[Alarm]:
        """`changed_ns` is since when the response has changed, if that is an alarm.

        While a new model is `settling`, it has too little evidence to clear anything.
        """
        state = self.state
        # An alarm that was outgrown stands for as long as the one that follows it.
        outgrown = state.active.pop("change", None) if changed_ns is not None and worse_since_ns is not None else None
        if outgrown:
            state.active[f"change {outgrown.alarm_id}"], changed_ns = outgrown, worse_since_ns
        state.calm = state.calm + 1 if result.state in ("normal", "learning") else 0
        # A week without any result, or a leap of the clock, is no week of unease.
        if abs(segment.t_ns - (state.judged_ns or 0)) > _WEEK_NS and state.judged_ns is not None:
            state.uneasy_since_ns = state.uneasy_since_ns if "lasting" in state.active else None
        step_ns, state.judged_ns = segment.t_ns - (state.judged_ns or segment.t_ns), segment.t_ns
        if state.calm >= _CALM_RESULTS:
            state.uneasy_since_ns = None
        elif state.uneasy_since_ns is None and result.state in _UNEASY:
            state.uneasy_since_ns, state.watched_ns = segment.t_ns, 0
        elif result.state in _UNEASY and not result.faults:
            state.watched_ns += step_ns
        lasting = state.uneasy_since_ns is not None and "lasting" in state.active
        if state.uneasy_since_ns is not None and result.state in _UNEASY:
            uneasy_ns = segment.t_ns - state.uneasy_since_ns
            lasting |= uneasy_ns >= _LONG_UNEASE_NS or uneasy_ns - state.watched_ns >= _WEEK_NS
        # A turned node that falls silent has not turned back.
        earlier = state.active["tilt"].explanation.faults if "tilt" in state.active else ()
        turned = {fault.node for fault in earlier if fault.kind == "orientation"}
        tilted = any(fault.kind == "orientation" or fault.node in turned for fault in result.faults)
        # Damage that was done during works, and is too small to alarm, has become part of their step.
        unfit = "works" in state.active and result.evidence is None
        if (step := result.works) and not step.segments_left:
            unfit = step.shift_percent is not None and step.added_mass_percent is None
        conditions: list[tuple[Subject, int | None, Callable[[], Explanation]]] = [
            (
                "change",
                changed_ns,
                lambda: explanation.of_change(result, changed_ns or segment.t_ns, channels(), outgrown),
            ),
            ("tilt", segment.t_ns if tilted else None, lambda: explanation.of_tilt(result)),
            ("lasting", state.uneasy_since_ns if lasting else None, lambda: explanation.of_lasting(result)),
            ("works", segment.t_ns if unfit else None, lambda: explanation.of_works(result)),
        ]
        messages = []
        for subject, since_ns, explain in conditions:
            if since_ns is None and subject in state.active and not settling:
                told = explanation.explain(result, "What raised this alarm no longer shows.")
                for standing in [standing for standing in state.active if standing.split()[0] == subject]:
                    messages += self._clear(standing, segment.end_ns, told)
            elif since_ns is not None and subject not in state.active:
                shown = explanation.waveform(segment.t_ns, segment.rate_hz, segment.channels, segment.samples)
                follows = outgrown.alarm_id if outgrown and subject == "change" else None
                messages.append(
                    self._raise(subject, since_ns, segment.end_ns, segment.era, result.model, explain(), shown, follows)
                )
        return messages

    def after_strike(self, result: Result, segment: Segment) -> list[Alarm]:
        """Call with a segment that holds no strike."""
        if "peak" not in self.state.active or segment.t_ns <= self.state.struck_ns:
            return []
        return self._clear(
            "peak", segment.end_ns, explanation.explain(result, "A later segment stayed below the limit.")
        )

    def acknowledge(self, event: Acknowledge) -> list[Alarm]:
        raised = self.state.open.pop(event.alarm_id, None)
        return [acknowledged(raised, event)] if raised else []

    def _raise(
        self,
        subject: Subject,
        since_ns: int,
        t_ns: int,
        era: str | None,
        model: str | None,
        told: Explanation,
        shown: Waveform | None,
        follows: str | None = None,
    ) -> Alarm:
        alarm_id = message_id(self._site, self._group, subject, model, t_ns, era)
        record = Alarm(
            site=self._site,
            group=self._group,
            id=message_id(alarm_id, "raised"),
            alarm_id=alarm_id,
            cause=_CAUSES[subject.split()[0]],
            event="raised",
            since=rfc3339(since_ns),
            time=rfc3339(t_ns),
            model=model,
            explanation=told,
            follows=follows,
        )
        self.state.active[subject] = self.state.open[alarm_id] = record
        if len(self.state.open) > _MOST_OPEN:
            del self.state.open[next(iter(self.state.open))]
            self.state.forgotten += 1
        return replace(record, waveform=shown)

    def _clear(self, subject: Subject, t_ns: int, told: Explanation) -> list[Alarm]:
        raised = self.state.active.pop(subject, None)
        return [replace(_event(raised, "cleared", t_ns), explanation=told)] if raised else []


def acknowledged(raised: Alarm, event: Acknowledge) -> Alarm:
    return replace(_event(raised, "acknowledged", event.t_ns), by=event.by, note=event.note)


def _event(raised: Alarm, event: Literal["cleared", "acknowledged"], t_ns: int) -> Alarm:
    return replace(raised, id=message_id(raised.alarm_id, event), event=event, time=rfc3339(t_ns))
