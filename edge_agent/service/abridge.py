"""Shorter forms of a message, for a broker that cannot take the whole. The store keeps the whole."""

from typing import Any

import msgspec

_Json = dict[str, Any]


def abridged(body: bytes, max_bytes: int) -> bytes:
    """Leaves out detail until it fits, and says so in `abridged`. Its shortest form may still be too long."""
    if len(body) <= max_bytes:
        return body
    message = msgspec.json.decode(body)
    for cut in _CUTS.get(message.get("type"), ()):
        cut(message)
        if len(body := msgspec.json.encode(message | {"abridged": True})) <= max_bytes:
            break
    return body


def _keep_strongest_channel(alarm: _Json) -> None:
    if alarm["waveform"] and (channels := alarm["waveform"]["channels"]):
        strongest = max(channels, key=lambda name: max((abs(value or 0) for value in channels[name]), default=0))
        alarm["waveform"]["channels"] = {strongest: channels[strongest]}


def _keep_what_is_amiss(status: _Json) -> None:
    status["health"]["nodes"] = {name: node for name, node in status["health"]["nodes"].items() if node["stale"]}
    status["groups"] = {name: group for name, group in status["groups"].items() if group["state"] != "normal"}


def _keep_states(status: _Json) -> None:
    """One group in each state, since the worst state alone would hide a lesser one."""
    examples = {group["state"]: name for name, group in status["groups"].items()}
    status["groups"] = {name: {"state": state} for state, name in examples.items()}
    status["works"] = {}
    status["health"].update(nodes={}, counters={}, warnings=status["health"]["warnings"][:1])


_CUTS = {
    "alarm": (
        _keep_strongest_channel,
        lambda alarm: alarm.update(waveform=None),
        lambda alarm: alarm.update(explanation={"summary": alarm["explanation"]["summary"]}),
    ),
    "result": (lambda result: result.update(channels={}), lambda result: result.update(modes=[], tilt={})),
    "status": (_keep_what_is_amiss, _keep_states),
}
