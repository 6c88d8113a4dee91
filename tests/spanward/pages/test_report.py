import csv
from pathlib import Path

import pytest

from edge_agent.pipeline.messages import Fault
from edge_agent.status import GroupStatus
from spanward.archive.times import DAY_MS, HOUR_MS
from spanward.pages import report, spreadsheets
from tests.in_process import refusal, spanward
from tests.spanward.made import MARCH_MS, alarm, encode, file, result, status, write_lines
from tests.spanward.serving import Page


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def march():
    """1 to 5 March, with nothing on the third, one segment unscored, an answered alarm and a new model."""
    results = [result(seq, model="m1" if seq < 100 else "m2") for seq in range(2, 121) if not 49 <= seq <= 72]
    flat = result(1, di=None, reason="too short", state="sensor_fault", faults=(Fault("a", "a.z", "flat"),))
    answer = alarm(123, "acknowledged", time_ms=MARCH_MS + DAY_MS, by="=1+1", note="Tamping, «spår 2»")
    events = [alarm(121), alarm(122, "cleared", time_ms=MARCH_MS + HOUR_MS), answer]
    return write_lines(Path("march.jsonl"), [flat, *results, *events])


def table(name):
    with Path(f"report-{name}.csv").open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def page():
    return Page(Path("report.html").read_text("utf-8"))


def test_a_replay_becomes_one_page_with_its_tables(march):
    written = spanward("report", march).split()
    assert sorted(written) == sorted(path.name for path in Path().iterdir() if path != march)
    for words in (
        "Normal at the end of the period",
        "Days watched 4 of 5 Longest gap 24 h",
        "Segments scored 95 of 96",
        "Detectable change 1.2 %",
        "too short 1",
        "a.z: flat signal 1",
        "Cleared, acknowledged",
        "Tamping, «spår 2»",
        "5 Mar 2024, 03:00 UTC Changed to model m2",
    ):
        assert words in page().text
    assert all(link.startswith("#") for link in page().values("href") + page().values("src"))
    assert len(table("results")) == len(table("modes")) == 96
    assert [table("results")[1][name] for name in ("di", "threshold_alarm", "peak_channel")] == ["2.0", "5.0", "a.z"]
    (case,) = table("alarms")
    assert (case["cleared"], case["by"], case["note"]) == ("2024-03-01T01:00:00.000Z", "'=1+1", "Tamping, «spår 2»")
    assert [table("bridges")[0][name] for name in ("days_watched", "longest_gap_h", "alarms")] == ["4", "24", "1"]


@pytest.mark.parametrize(
    ("options", "results", "alarms"),
    [(["--month", "2024-03"], 96, 1), (["--to", "2024-03-01"], 24, 1), (["--from", "2024-03-03"], 48, 0)],
)
def test_a_period_is_whole_days(march, options, results, alarms):
    spanward("report", march, *options)
    assert (len(table("results")), len(table("alarms"))) == (results, alarms)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--month", "2023-03"], "1 Mar 2024 to 5 Mar 2024"),
        (["--month", "2024-04"], "1 Mar 2024 to 5 Mar 2024"),
        (["--from", "2024-03-03", "--to", "2024-03-02"], "swap"),
        (["--site", "elm"], "use one of ash"),
        (["--out", "report.pdf"], ".html"),
    ],
)
def test_a_wrong_request_is_refused_with_its_remedy(march, options, cause):
    assert cause in refusal("report", march, *options)
    assert list(Path().iterdir()) == [march]


def test_an_earlier_report_survives_a_second_run_and_a_failure(march, monkeypatch):
    spanward("report", march, "--to", "2024-03-01")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "--force" in refusal("report", march)
    with monkeypatch.context() as patch:
        patch.setattr(spreadsheets, "mode_rows", lambda *_: (1 / 0 for _ in "x"))
        with pytest.raises(ZeroDivisionError):
            spanward("report", march, "--force")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    spanward("report", march, "--force")
    assert len(table("results")) == 96


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_messages_read_the_same_as_windows_saves_them_and_in_any_order(march, encoding):
    spanward("report", march)
    expected = table("results")
    Path("windows.txt").write_text(
        "\r\n\r\n".join(reversed(march.read_text("utf-8").splitlines())), encoding, newline=""
    )
    spanward("report", "windows.txt", "windows.txt", "--force")
    assert table("results") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no messages"),
        (b"time,north.z\n0,9.8\n", "what spanward replay printed"),
        (encode(result(1)) + b"\n" + encode(result(2))[:90], "line 2 is not a Spanward message"),
        (b"SQLite format 3\0" + bytes(200), "not a database"),
    ],
    ids=["empty", "a recording", "cut short", "damaged database"],
)
def test_a_file_of_another_kind_is_refused(content, cause):
    Path("source").write_bytes(content)
    assert cause in refusal("report", "source")


def test_a_hubs_report_ranks_its_bridges_and_calls_no_silent_one_normal(either, place, monkeypatch):
    groups = dict.fromkeys(["all", "west"], GroupStatus(state="normal"))
    for day in range(10):
        file(either, *(result(day + 1, site, MARCH_MS + day * DAY_MS) for site in ("ash", "half")))
    file(either, result(1, "quiet"), status("half", groups=groups), status("ash", last_seq=12))
    file(either, result(1, "yew", MARCH_MS + 9 * DAY_MS, state="alarm"))
    key = "database" if isinstance(place, Path) else "postgresql"
    Path("hub.yaml").write_text(f"broker: {{url: 'mqtt://127.0.0.1'}}\n{key}: '{place}'\n")
    spanward("report", "hub.yaml", "--to", "2024-03-10")
    rows = [(row["site"], row["last_state"], row["days_watched"]) for row in table("bridges")]
    assert rows == [("yew", "alarm", "1"), ("half", "no_data", "0"), ("quiet", "no_data", "1"), ("ash", "normal", "10")]
    assert "2 messages had yet to arrive" in page().text

    monkeypatch.setattr(report, "MOST_BRIDGES_IN_FULL", 3)
    assert spanward("report", "hub.yaml", "--force").split() == [
        "report.html",
        "report-bridges.csv",
        "report-alarms.csv",
    ]
    assert "name them with --site" in page().text
    assert not Path("report-results.csv").exists()


@pytest.mark.parametrize(
    ("cell", "written"),
    [("=A1", "'=A1"), (" @x", "' @x"), ("a;+1", "a;'+1"), ("a\t-1", "a\t'-1"), ("a-1", "a-1"), (-1.5, "-1.5")],
)
def test_text_is_no_formula(cell, written):
    _, line = spreadsheets.csv_lines([[cell]])
    assert next(csv.reader([line])) == [written]
