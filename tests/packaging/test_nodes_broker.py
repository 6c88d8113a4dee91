"""The package's settings for the nodes' broker, in mosquitto."""

import paho.mqtt.publish

from firmware_bridge.links.mqtt import Client
from tests.broker import NODES_BROKER_CONFIG, LocalBroker, needs_mosquitto, wait_until


@needs_mosquitto
def test_samples_of_qos_0_outlast_a_dead_agent_and_a_killed_broker(tmp_path):
    def agent(heard):
        """It acknowledges nothing."""
        return Client(broker.settings, "agent", topics=["nodes/#"], on_delivery=heard.append, persistent=True)

    def publish(numbers):
        paho.mqtt.publish.multiple([("nodes/a", str(n), 0) for n in numbers], "127.0.0.1", broker.port)

    with LocalBroker(tmp_path, NODES_BROKER_CONFIG) as broker:
        with agent(before := []) as client:
            assert client.wait_connected(60)
            publish(range(10))
            wait_until(lambda: len(before) == 10)
        witness = broker.listen("nodes/#")
        # More than mosquitto queues by default.
        publish(range(10, 1200))
        wait_until(lambda: len(witness) == 1190)
        broker.save()
        broker.kill()
        broker.start()
        with agent(after := []):
            wait_until(lambda: len(after) >= 1200)
    assert [int(delivery.payload) for delivery in after] == list(range(1200))
