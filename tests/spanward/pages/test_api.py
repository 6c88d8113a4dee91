"""Every address of the OpenAPI description answers as it says."""

import csv
import io

import jsonschema
import numpy as np
from openapi_spec_validator import validate

from edge_agent.pipeline.messages import Strain
from edge_agent.remote.messages import Audit, Order
from spanward.hub.commands import Commander
from spanward.pages.drawing.signals import Samples
from spanward.pages.server import make_app
from tests.in_process import spanward
from tests.spanward.made import MARCH_MS, alarm, file, result, stamp, status
from tests.spanward.serving import post, signed_in


def test_each_address_keeps_to_its_schema_and_its_csv_holds_the_same(archive, tmp_path, monkeypatch):
    entry = {"time": stamp(MARCH_MS), "action": "rebaseline", "by": "ada", "note": "=new deck", "detail": ""}
    file(archive, result(31, strain={"web": Strain(100.0, ((21.0, 1.0),), 0.0, 60.0)}))
    file(
        archive, *map(result, range(1, 30)), alarm(30), status(), Audit(site="ash", id="e", stream="t", seq=1, **entry)
    )
    spanward("key", "new", "--out", tmp_path / "key")
    Commander(archive.engine, tmp_path / "key").send("ash", Order("rebaseline", "ada"))
    monkeypatch.setattr(archive, "samples", lambda *_: Samples(64.0, {"a.z": np.array([9.8, np.nan, 9.9])}))
    client = signed_in(archive)
    post(client, "/bridge/ash", "/bridge/ash/notes", kind="flood", first="2024-03-01", text="High water")

    described = client.get("/api/openapi.json").json
    validate(described)
    for template in (path for path in described["paths"] if path.endswith(".json")):
        path = template.format(site="ash", result_id="r1")
        found = client.get(path).json
        schema = described["paths"][template]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(found, schema | {"components": described["components"]})
        assert found, path
        if isinstance(found, list):
            rows = list(csv.DictReader(io.StringIO(client.get(path.replace(".json", ".csv")).data.decode("utf-8-sig"))))
            written = [{name: "" if value is None else str(value) for name, value in row.items()} for row in found]
            assert [{name: text.removeprefix("'") for name, text in row.items()} for row in rows] == written, path


def test_the_trends_are_the_dots_of_the_charts(archive):
    file(archive, result(1, evidence=2.5), result(2, evidence=None), result(25))
    rows = make_app(archive).test_client().get("/api/bridges/ash/trends.json?to=2024-03-02").json
    assert [(row["key"], row["value"]) for row in rows if row["measure"] == "evidence"] == [("r1", 2.5), ("r25", 1)]
    counts = [(row["key"], row["value"]) for row in rows if row["measure"] == "segments"]
    assert counts == [("2024-03-01", 2), ("2024-03-02", 1)]


def test_a_cursor_follows_new_results_and_passes_over_none_that_come_late(either):
    client, link, seen = make_app(either).test_client(), "/api/bridges/ash/results.json?limit=2", []
    for arrivals in [1, 2, 5], [], [3, 5, 6], [4], [], []:
        file(either, *map(result, arrivals))
        answer = client.get(link)
        seen.append([row["id"] for row in answer.json])
        link = answer.headers["Link"].removesuffix('>; rel="next"').removeprefix("<")
    assert seen == [["r1", "r2"], ["r5"], ["r3", "r6"], ["r4"], [], []]


def test_what_it_does_not_know_is_refused(archive):
    file(archive, result(1), status())
    for path in (
        "fleet.json?state=Alarm",
        "fleet.csv?limit=3",
        "bridges/ash/results.json?limit=0",
        "bridges/ash/results.json?after=7",
    ):
        answer = make_app(archive).test_client().get(f"/api/{path}")
        assert (answer.status_code, path.partition("?")[2].partition("=")[0] in answer.json["problem"]) == (400, True)
