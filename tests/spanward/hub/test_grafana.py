"""The dashboard's queries, against a real Prometheus that scrapes a hub."""

import json
import shutil
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from prometheus_client import start_http_server

from edge_agent.pipeline.messages import Traffic
from spanward.archive.times import now_ms
from spanward.hub.metrics import HubMetrics
from tests.broker import wait_until
from tests.spanward.made import file, result, status

PANELS = json.loads(Path(__file__).parents[3].joinpath("packaging/grafana/spanward.json").read_text())["panels"]


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_each_panel_shows_the_value_of_the_newest_result(archive, tmp_path):
    newest = result(2, time_ms=now_ms(), shift=-2.0, tilt={"a": 0.7}, traffic=Traffic(25, 1, 1, 3.5, 0.3))
    file(archive, result(1), newest, status(last_seq=2), status("elm"))
    hub, _ = start_http_server(0, "127.0.0.1", HubMetrics(archive.engine).registry)
    job = {
        "job_name": "hub",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{hub.server_port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def values(panel):
        query = urlencode({"query": panel["targets"][0]["expr"].replace("$site", "ash")})
        with suppress(OSError), urlopen(f"http://{address}/api/v1/query?{query}") as answer:
            return [float(each["value"][1]) for each in json.load(answer)["data"]["result"]]

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            wait_until(lambda: values(PANELS[0]))
            state, age_s, *rest = (value for panel in PANELS for value in values(panel))
        finally:
            prometheus.terminate()
            hub.shutdown()
            hub.server_close()
    assert (state, 0 < age_s < 120) == (1, True)
    assert rest == pytest.approx([1 / 5, -2, 3.92, 0.7, 0.5, 2, 90, 3.5])
