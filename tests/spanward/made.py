"""Messages for tests, and ways to put them into an archive."""

import msgspec

from edge_agent.pipeline.messages import Alarm, ChannelLevels, Explanation, Mode, Result, Thresholds, Waveform
from edge_agent.status import GroupStatus, Health, NodeStatus, Status
from firmware_bridge.samples import rfc3339
from spanward.archive.arrival import read_message
from spanward.archive.filing import file_messages
from spanward.archive.times import DAY_MS, HOUR_MS, now_ms

MARCH_MS = 19783 * DAY_MS  # 1 March 2024
encode = msgspec.json.encode


def stamp(time_ms):
    return rfc3339(time_ms * 1_000_000)


def result(seq, site="ash", time_ms=None, shift=0.0, **changes):
    """By default, one an hour from 1 March 2024."""
    time = stamp(MARCH_MS + (seq - 1) * HOUR_MS if time_ms is None else time_ms)
    fields = {"site": site, "group": "all", "id": f"r{seq}", "stream": "s", "seq": seq, "start": time, "end": time}
    fields |= {"state": "normal", "model": "m1", "di": 2.0, "di_rmse": 1.5, "evidence": 1.0, "temperature": seq % 9.0}
    fields |= {"thresholds": Thresholds(4, 4, 3, 5), "detectable_percent": 1.25}
    fields |= {"channels": {"a.z": ChannelLevels(0.5, 0.1)}, "modes": (Mode(4.0, 4 + shift / 25, 0.01, shift),)}
    return Result(**fields | changes)


def alarm(seq, event="raised", site="ash", time_ms=MARCH_MS, alarm_id="a1", **changes):
    fields = {"site": site, "group": "all", "id": f"{alarm_id}-{event}", "stream": "s", "seq": seq, "event": event}
    fields |= {"alarm_id": alarm_id, "cause": "change", "since": stamp(time_ms), "time": stamp(time_ms)}
    fields |= {"explanation": Explanation(summary="The first mode fell by 2 %.", channels=("a.z",))}
    fields |= {"waveform": Waveform(stamp(time_ms), 64, {"a.z": [0.0, 0.4, None, -0.3, 0.1]})}
    return Alarm(**fields | changes)


def status(site="ash", time_ms=None, state="normal", **changes):
    time = stamp(now_ms() if time_ms is None else time_ms)
    fields = {"site": site, "online": True, "time": time, "state": state, "last_scored": time, "stream": "s"}
    group = GroupStatus(state=state, last_scored=changes.get("last_scored", time))
    fields |= {"groups": {"all": group}, "health": Health(nodes={"a": NodeStatus(stale=False)})}
    return Status(**fields | changes)


def file(archive, *messages, at_ms=None):
    with archive.engine.begin() as database:
        return file_messages(database, [read_message(encode(each), at_ms or now_ms()) for each in messages]).new


def write_lines(path, messages):
    path.write_bytes(b"".join(encode(message) + b"\n" for message in messages))
    return path
