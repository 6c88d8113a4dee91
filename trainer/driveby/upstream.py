"""Publishes results on the topic that gateways use."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edge_agent.pipeline.messages import Result
from firmware_bridge.errors import InputError
from firmware_bridge.links.mqtt import Broker, Client, Undelivered
from trainer.driveby.route import Route

_AGAIN = "run the command again, since receivers know a repeat"


def broker_of(route: Route, route_file: Path) -> Broker:
    if route.uplink is None:
        raise InputError(f"{route_file}: has no uplink to publish to; add uplink: {{url: mqtts://...}}")
    route.uplink.check_files()
    return route.uplink


def publish(broker: Broker, results: Sequence[Result], timeout_s: float = 15.0) -> None:
    """Returns once the broker has acknowledged them all."""
    # A client id of its own: the gateway of the same site would be thrown off the broker.
    with Client(broker, f"spanward-driveby-{secrets.token_hex(4)}") as client:
        if not client.wait_connected(timeout_s):
            raise InputError(f"nothing was published: {client.problem or f'{broker.url} does not answer'}")
        for done, result in enumerate(results):
            try:
                client.publish(f"spanward/{result.site}/result", msgspec.json.encode(result)).result(timeout_s)
            except (Undelivered, TimeoutError) as error:
                taken = f"{broker.url} took {done} of {len(results)} results ({str(error) or 'no answer'})"
                raise InputError(f"{taken}; check the broker and its access list, then {_AGAIN}") from None
