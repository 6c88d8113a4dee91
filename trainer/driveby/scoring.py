"""Turns crossings into `result` messages. One crossing is weak evidence, so the worst state is `watch`."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from edge_agent.pipeline.messages import ChannelLevels, Result, Thresholds, message_id
from edge_agent.pipeline.prediction.predictor import open_session
from firmware_bridge.samples import YEAR_2000_NS, Floats, rfc3339
from trainer.driveby.baseline import placed
from trainer.driveby.crossings import Crossing
from trainer.driveby.model import RouteModel, published_form

Predict = Callable[[Floats], Floats]


def score(model: RouteModel, crossings: Sequence[Crossing]) -> list[Result]:
    """They make up a stream of their own, named so that scoring the same logs again repeats it exactly."""
    predictors = {direction: _predictor(graph) for direction, graph in model.graphs.items()}
    results = [_result(model, crossing, predictors.get(crossing.direction)) for crossing in crossings]
    stream = message_id(results)
    return [replace(result, stream=stream, seq=seq) for seq, result in enumerate(results, 1)]


def told(crossing: Crossing, result: Result) -> str:
    """For people, who also need to know which log a result came from."""
    why = result.reason or f"di {result.di:.1f}, threshold {result.thresholds.di:.1f}"
    return f"{crossing.log_name}, {crossing.direction} at {crossing.speed_m_s:.1f} m/s: {result.state} ({why})"


def _predictor(graph: bytes) -> Predict:
    session = open_session(graph)
    return lambda rows: session.run(None, {"inputs": rows.astype(np.float32)})[0][:, 0]


def _result(model: RouteModel, reported: Crossing, predict: Predict | None) -> Result:
    route, lane = reported.route, model.lanes.get(reported.direction)
    crossing = placed(reported, lane.signature if lane else None)
    group, (start_ns, end_ns) = f"driveby-{crossing.direction}", crossing.times_ns
    result = Result(
        site=route.site,
        group=group,
        id=message_id(route.site, group, "result", model.id, route.detect_percent, reported.identity),
        start=rfc3339(start_ns),
        end=rfc3339(end_ns),
        clock="relative" if start_ns < YEAR_2000_NS else "synced",
        model=model.id,
        state="learning",
        detectable_percent=lane.baseline.detectable_percent if lane else None,
    )
    if lane is None or predict is None:
        return replace(result, reason=f"the model has no baseline of {crossing.direction} crossings")
    refusal = crossing.refusal or lane.baseline.refusal(route.detect_percent, crossing.speed_m_s, crossing.speed_change)
    if refusal:
        return replace(result, state=refusal.state, reason=refusal.reason, faults=refusal.faults)

    signal = crossing.signal()
    di = lane.baseline.index(signal, crossing.speed_m_s)
    error = float(published_form(route).errors(predict, signal[None], np.array([crossing.speed_m_s]))[0])
    levels = ChannelLevels(float(np.abs(signal - signal.mean()).max()), float(signal.std()), error)
    return replace(
        result,
        di=di,
        di_rmse=(error - lane.error_mean) / lane.error_deviation,
        state="normal" if di <= lane.baseline.threshold else "watch",
        thresholds=Thresholds(di=lane.baseline.threshold),
        channels={" - ".join(filter(None, [route.log.acceleration, route.log.rear])): levels},
    )
