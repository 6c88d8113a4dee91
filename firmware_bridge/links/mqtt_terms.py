"""What an MQTT broker states that it can do, and what its refusals mean."""

from dataclasses import dataclass

from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

_LARGEST_PACKET_BYTES = 1 << 28
_MAX_UNACKNOWLEDGED = 20  # mosquitto's default, which version 3.1.1 has no way to state
# The fixed header with the longest length, the topic's length, the packet's id, and no properties.
_PUBLISH_OVERHEAD_BYTES = 5 + 2 + 2 + 1

_SIGN_IN = "check the user name, password and certificate"
_REMEDIES = {
    "Bad user name or password": _SIGN_IN,
    "Not authorized": f"{_SIGN_IN}, and the broker's access list",
    "Bad authentication method": _SIGN_IN,
    "Client identifier not valid": "set a client_id that the broker allows",
    "Session taken over": "give each client its own client_id",
    "Unsupported protocol version": 'if it only has 3.1.1, set version: "3.1.1"',
    "Packet too large": "raise the broker's limit on the size of packets",
    "Quota exceeded": "raise the broker's limits for this client",
    "Message rate too high": "raise the broker's limits for this client",
    "Connection rate exceeded": "raise the broker's limits for this client",
    "Use another server": "put that server in the url",
    "Server moved": "put its new address in the url",
    "Shared Subscription not supported": "use a broker that has shared subscriptions",
    "Wildcard Subscriptions not supported": "use a broker that has wildcards, or name a single topic",
}


@dataclass(frozen=True)
class Terms:
    """From CONNACK. paho itself follows the broker's keep-alive."""

    max_packet_bytes: int = _LARGEST_PACKET_BYTES
    max_unacknowledged: int = _MAX_UNACKNOWLEDGED
    qos: int = 1
    retain: bool = True
    wildcards: bool = True
    shared_subscriptions: bool = True
    session_expiry_s: int | None = None  # where the broker overrules the client

    @classmethod
    def of(cls, connack: Properties) -> "Terms":
        return cls(
            getattr(connack, "MaximumPacketSize", _LARGEST_PACKET_BYTES),
            min(getattr(connack, "ReceiveMaximum", _MAX_UNACKNOWLEDGED), _MAX_UNACKNOWLEDGED),
            min(getattr(connack, "MaximumQoS", 1), 1),
            bool(getattr(connack, "RetainAvailable", True)),
            bool(getattr(connack, "WildcardSubscriptionAvailable", True)),
            bool(getattr(connack, "SharedSubscriptionAvailable", True)),
            getattr(connack, "SessionExpiryInterval", None),
        )

    def max_payload_bytes(self, topic: str) -> int:
        return self.max_packet_bytes - _PUBLISH_OVERHEAD_BYTES - len(topic.encode())

    def objection_to(self, topic: str) -> str | None:
        """Why this subscription may not be asked for."""
        if topic.startswith("$share/") and not self.shared_subscriptions:
            return f"cannot serve {topic}; {_REMEDIES['Shared Subscription not supported']}"
        if {"+", "#"} & set(topic) and not self.wildcards:
            return f"cannot serve {topic}; {_REMEDIES['Wildcard Subscriptions not supported']}"
        return None

    def warnings(self, session_expiry_s: int) -> list[str]:
        """What can be lost on these terms, for a client that asked for such a session."""
        found = [] if self.qos else ["allows only QoS 0, so a message can be lost unnoticed; allow QoS 1 there"]
        if self.session_expiry_s is not None and self.session_expiry_s < min(session_expiry_s, 3600):
            found.append(f"keeps messages for an absent client for only {self.session_expiry_s} s; raise that there")
        return found


def explain(reason: ReasonCode, properties: Properties | None, otherwise: str = "see the broker's log") -> str:
    """The broker's reason with its own words in brackets, and a remedy."""
    words = [getattr(properties, name, "")[:200] for name in ("ReasonString", "ServerReference")]
    return f"({': '.join([str(reason), *map(repr, filter(None, words))])}); {_REMEDIES.get(str(reason), otherwise)}"
