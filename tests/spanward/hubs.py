"""A hub on a thread of the test's process."""

import threading
from contextlib import contextmanager

from spanward.archive.times import EVER
from spanward.hub.collector import Hub
from spanward.hub.settings import HubSettings
from tests.broker import wait_until
from tests.spanward.made import encode


@contextmanager
def running(archive, broker, connected=True, **settings):
    hub = Hub(HubSettings(broker, **settings), archive.engine)
    thread = threading.Thread(target=hub.run)
    thread.start()
    try:
        wait_until(lambda: metric(hub, "connected") == connected)
        yield hub
    finally:
        hub.stopping.set()
        thread.join()


def metric(hub, name, **labels):
    return hub.metrics.registry.get_sample_value(f"spanward_hub_{name}", labels)


def send(client, *messages, site=None):
    for message in messages:
        client.publish(f"spanward/{site or message.site}/{message.__struct_config__.tag}", encode(message)).result(60)


def stored(archive, site="ash"):
    return [each.seq for _, each in archive.results(site, EVER)]
