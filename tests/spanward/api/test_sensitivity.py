"""Places and least losses through the whole product, on the simulated bridge."""

import json

import pytest
import yaml

import spanward
from tests.edge_agent.pipeline.bridge import STORED, passages, watch
from tests.in_process import refusal
from tests.in_process import spanward as command
from trainer.simulation.stream import Scenario

MODEL = STORED / "model"
CRACK_M = 0.4 * 36


@pytest.fixture
def site_file(tmp_path):
    def write(**changes):
        settings = Scenario(60).site() | {"predictor": {"kind": "linear"}} | changes
        (tmp_path / "site.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        return tmp_path / "site.yaml"

    return write


def test_results_and_the_alarm_place_a_crack_once_it_shows(site_file):
    takes = [*passages(4), *passages(12, loss=0.6, day=11)]
    results, (alarm, *_) = watch(takes, spanward.load_site(site_file()))
    assert all(result.state == "normal" and not result.places for result in results[:4])
    places = results[-1].places
    assert any(place.from_m <= CRACK_M <= place.to_m and place.kind == "stiffness" for place in places)
    assert sum(place.to_m - place.from_m for place in places) <= 0.3 * 36
    assert f" %) between {alarm.explanation.places[0].from_m:.1f} and" in alarm.explanation.summary

    without_geometry, _ = watch(takes)
    assert [(r.state, r.di, r.places) for r in without_geometry] == [(r.state, r.di, ()) for r in results]


def test_twice_the_least_loss_alarms_and_half_of_it_does_not(site_file, tmp_path):
    found = json.loads(command("sensitivity", site_file(), "--model", MODEL, "--json", "--plot", tmp_path / "a.png"))
    assert [place["at_m"] for place in found["along"]] == pytest.approx([0.9 + 1.8 * n for n in range(20)])
    least = min(found["along"], key=lambda place: abs(place["at_m"] - CRACK_M))["loss_percent"] / 100
    assert (found["along"][0]["loss_percent"] or 100) > 200 * least
    assert watch(passages(20, loss=2 * least))[1] and not watch(passages(20, loss=least / 2))[1]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_python_gives_a_table(site_file):
    report = spanward.sensitivity(spanward.load_site(site_file(model=str(MODEL))))
    assert f"{report.to_dict()['along'][9]['loss_percent']:.0f}  #" in str(report)
    with pytest.raises(spanward.InputError, match=r"end its name with \.png"):
        report.plot("plot.docx")


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"structure": None}, "has no structure; add it"),
        ({"nodes": yaml.safe_load((STORED / "site.yaml").read_text())["nodes"]}, "give each its at_m"),
        ({"model": None}, "names no model"),
        ({"structure": {"spans_m": [1] * 36}}, "no beam with these spans"),
    ],
)
def test_a_refusal_says_what_is_lacking(site_file, changes, remedy):
    assert remedy in refusal("sensitivity", site_file(**{"model": str(MODEL)} | changes))
