"""Text tables as people, spreadsheets and loggers save them."""

import numpy as np
import pytest

from firmware_bridge.nodes import Node
from tests.firmware_bridge.recordings.signals import MOMENTS, SECONDS, START_S, VALUES, G, read, refused, rows, save

pytestmark = pytest.mark.usefixtures("either_parser")

CLEAN = ["time,a,b", *rows()]
ISO = [moment.isoformat(timespec="milliseconds") for moment in MOMENTS]


def replaced(old, new, lines=CLEAN):
    return [line.replace(old, new) for line in lines]


def reordered(lines, separator=","):
    return [separator.join(reversed(line.split(separator))) for line in lines]


LAYOUTS = {
    "clean": CLEAN,
    "semicolons": replaced(",", ";"),
    "decimal commas": replaced(".", ",", replaced(",", ";")),
    "tabs and decimal commas": replaced(".", ",", replaced(",", "\t")),
    "quoted decimal commas": [f'"{line}"' for line in replaced(".", ",", replaced(",", '","'))],
    "bars": replaced(",", " | "),
    "aligned with spaces": ["".join(f"{cell:>16}" for cell in line.split(",")) for line in CLEAN],
    "space after comma": replaced(",", ", "),
    "trailing separator": [f"{line}," for line in CLEAN],
    "trailing separator in the rows only": ["time,a,b", *(f"{line}," for line in rows())],
    "Windows": ["\ufeff" + CLEAN[0] + "\r", *(f"{line}\r" for line in rows())],
    "old Mac": ["\r".join(CLEAN)],
    "capitals": [" TIME , A,B ", *rows()],
    "sep line": ["sep=;", *replaced(",", ";")],
    "title": ['Old bridge, 12" girder', "Exported 2024-03-16,by logger 7", "", *CLEAN],
    "numbers in the preamble": ["Serial,1234,5678", "Range,2,2", "", *CLEAN],
    "numpy header": ["# time a b", *replaced(",", " ", rows())],
    "empty rows": [*CLEAN[:50], "", ",,", "  ", *CLEAN[50:], "", ",,"],
    "every other line empty": [f"{line}\n" for line in CLEAN],
    "comments": ["# logger 7", *CLEAN[:50], "# battery changed", "#paused", *CLEAN[50:]],
    "files joined": [*CLEAN[:100], CLEAN[0], *CLEAN[100:]],
    "dated files joined": ["time,a,b", *rows(ISO)[:99], "time,a,b", *rows(ISO)[99:]],
    "totals": [*CLEAN, "", "Mean,0.1,1.0", "End of file"],
    "last line cut short": ["\n".join([*CLEAN, f"{START_S + 4},0.1"])],
    "newest first": [CLEAN[0], *reversed(rows())],
    "a row twice": [*CLEAN[:50], *CLEAN[49:]],
    "rows out of turn": [*CLEAN[:50], CLEAN[52], *CLEAN[50:52], *CLEAN[53:]],
    "time last": reordered(CLEAN),
    "pandas index": [",time,a,b", *(f"{row},{line}" for row, line in enumerate(rows()))],
    "R row names": ['"","time","a","b"', *(f'"{row + 1}",{line}' for row, line in enumerate(rows()))],
    "notes column": ["time,a,b,note", *(f'{line},"wet, windy"' for line in rows())],
    "a note now and then": ["time,a,b,note", *(line + ",lorry" * (at == 90) for at, line in enumerate(rows()))],
    "points in the times only": [
        "time;a;b",
        *(line.replace(".", ",").replace(",", ".", 1) for line in rows(None, ";")),
    ],
    "typographic minus": replaced("-", "\N{MINUS SIGN}"),
    "exponents": ["time,a,b", *(f"{START_S + t:.14E},{a:E},{b:+e}" for t, (a, b) in zip(SECONDS, VALUES, strict=True))],
    "space after the sign": [
        "time,a,b",
        *(f"{START_S + t},{'+-'[a < 0]} {abs(a)},+ {b}" for t, (a, b) in zip(SECONDS, VALUES.tolist(), strict=True)),
    ],
    "label before the headings": [";Logger 7", ";Headers, time,a,b", *rows(), ";shutdown: switched off"],
    "rows of notes": [
        "time,a,b",
        "s,m/s2,m/s2",
        *(f"{n},{n},{n}" for n in ("IEPE", "AC", "Bessel", "On", "Good")),
        *rows(),
    ],
    "a remark beside the table": [*CLEAN[:90], f"{CLEAN[90]},lorry,40", *CLEAN[91:]],
    "slower sensors with no heading": [
        "time,a,b",
        *(line + ",1013,14" * (at % 10 == 3) for at, line in enumerate(rows())),
    ],
    "fraction in a column": [
        "No.,Date,Time,ms,a,b",
        *rows([f"{at},{m:%Y/%m/%d,%H:%M:%S},{m.microsecond // 1000}" for at, m in enumerate(MOMENTS)]),
    ],
    "line breaks in cells": [
        'time,"a\n(m/s²)","b\n(m/s²)",note',
        *(f'{line},"wet\nand windy"' for line in rows()[:2]),
        *(f"{line},dry" for line in rows()[2:]),
    ],
    "dated with empty rows": ["time,a,b", *rows(ISO)[:99], ",,", "", *rows(ISO)[99:]],
    "Campbell TOA5": [
        '"TOA5","Bridge","CR6","1234","CR6.Std.12","CPU:a.CR6","4321","Fast"',
        '"TIMESTAMP","RECORD","a","b"',
        '"TS","RN","m/s^2","m/s^2"',
        '"","","Smp","Smp"',
        *rows([f'"{m:%Y-%m-%d %H:%M:%S.%f}'.rstrip("0").rstrip(".") + f'",{at}' for at, m in enumerate(MOMENTS)]),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_as_the_clean_one(tmp_path, layout):
    path = tmp_path / "Brücke 1.CSV"
    path.write_bytes(("\n".join(LAYOUTS[layout]) + "\n" * ("cut" not in layout)).encode())
    read(path).assert_is_signal()


@pytest.mark.parametrize("mark", [",", ".", " ", "'", "\N{NO-BREAK SPACE}"])
def test_thousands_separators(tmp_path, mark):
    def spelt(number, places):
        return f"{number:_.{places}f}".replace(".", "," if mark in ". " else ".").replace("_", mark)

    times = [f"{START_S * 1000 + 20 * row:_}".replace("_", mark) for row in range(len(VALUES))]
    lines = [f"{t};{spelt(a, 1)};{spelt(b, 1)}" for t, (a, b) in zip(times, VALUES * 1e4, strict=True)]
    read(save(tmp_path / "r.csv", "time;a;b", *lines)).assert_is_signal(gain=1e4)


@pytest.mark.parametrize(
    ("header", "gain"),
    [
        (["time,a (g),b (g)"], G),
        (["Time [s],A [mg],B [mg]"], G / 1000),
        (["time,a_g,b_g"], G),
        (["time,a (m/s²),b (m s-2)"], 1),
        (["time,a in cm/s^2,b / Gal"], 0.01),
        (["time,a (µg),b (ug)"], G / 1e6),
        (["time,a (in/s2),b (in/sec^2)"], 0.0254),
        (["time,a,b", "s,g,g"], G),
        (["time,a,b", ",[mm/s²],[mm/s²]"], 0.001),
        (["s,g,g", "time,a,b"], G),
        (["Units: g", "time,a,b"], G),
        (["# all values in mg", "time,a,b"], G / 1000),
        (["Unit,g,g", "time,a,b"], G),
    ],
    ids=str,
)
def test_a_stated_unit_is_converted_whatever_the_site_says(tmp_path, header, gain):
    read(save(tmp_path / "r.csv", *header, *rows()), unit="gal").assert_is_signal(gain=gain)


def test_values_of_no_unit_take_the_option_or_the_site_file(tmp_path):
    path = save(tmp_path / "r.csv", *CLEAN)
    read(path, unit="g").assert_is_signal(gain=G)
    read(path, {"deck": Node(("a", "b"), unit="mg")}).assert_is_signal(gain=G / 1000)


def test_repeated_names_take_the_group_above_them(tmp_path):
    path = save(tmp_path / "r.csv", ",north,,south,", "time,x,z,x,z", *rows(values=np.hstack([-VALUES, VALUES])))
    read(path, ["south.x", "south.z"]).assert_is_signal()


def test_volts_need_a_scale(tmp_path):
    path = save(tmp_path / "r.csv", "time,a (V),b (V)", *rows())
    assert "a is in V, which is not an acceleration; in the site file, give node deck a `scale`" in refused(path)
    heard = read(path, {"deck": Node(("a", "b"), unit="g", scale=10, offset=-1)})
    heard.assert_is_signal(gain=G, values=VALUES * 10 - 1)


def test_columns_without_headings_are_numbered(tmp_path):
    read(save(tmp_path / "timed.txt", *rows()), ["ch1", "ch2"]).assert_is_signal()
    bare = save(tmp_path / "bare.txt", *(line.partition(",")[2] for line in rows()))
    assert "no time column and no sampling rate; give the rate with --rate HZ" in refused(bare, ["ch1", "ch2"])
    read(bare, ["ch1", "ch2"], rate_hz=50, start="2024-03-15T14:30:00Z").assert_is_signal()


def test_the_times_outrank_a_rate_in_the_header(tmp_path):
    read(save(tmp_path / "timed.csv", "Sample rate: 51 Hz", *CLEAN)).assert_is_signal()
    untimed = (line.partition(",")[2] for line in CLEAN)
    read(save(tmp_path / "r.csv", "Sample rate: 50 Hz", "Start: 2024-03-15 14:30:00", *untimed)).assert_is_signal()


@pytest.mark.parametrize("cell", ["", " ", "NaN", "n/a", "#N/A", "-", "null", "inf"])
def test_a_missing_value_stays_missing(tmp_path, cell):
    lines, values = CLEAN.copy(), VALUES.copy()
    lines[31], values[30, 0] = f"{START_S + 0.6},{cell},{VALUES[30, 1]}", np.nan
    read(save(tmp_path / "r.csv", *lines)).assert_is_signal(values=values)


def test_a_thermometer_is_read_in_celsius_from_the_rows_that_have_one(tmp_path):
    lines = [f"{line},{'41' * (row == 120)}" for row, line in enumerate(rows())]
    heard = read(save(tmp_path / "r.csv", "time,a,b,Air (°F)", *lines), temperature="air")
    heard.assert_is_signal()
    assert [reading.celsius for reading in heard.temperatures] == [5]


def test_rows_of_several_devices_are_told_apart(tmp_path):
    both = zip(rows(), rows(values=-VALUES), strict=True)
    lines = [f"{node},{line}" for pair in both for node, line in zip(("n1", "n2"), pair, strict=True)]
    nodes = {name: Node((f"{name}.a", f"{name}.b")) for name in ("n1", "n2")}
    heard = read(save(tmp_path / "r.csv", "node,time,a,b", *lines), nodes)
    heard.of("n1").assert_is_signal()
    heard.of("n2").assert_is_signal(gain=-1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("padding", [0, 400], ids=["short", "longer than is looked at"])
def test_text_as_any_system_saves_it(tmp_path, encoding, padding):
    lines = ["time,Süd (cm/s²),b (cm/s²),T (°C)", *(f"{line},3.5" for line in rows())]
    path = save(tmp_path / "r.csv", *(f"{line}{' ' * padding}" for line in lines), encoding=encoding)
    heard = read(path, ["Süd", "b"], "T")
    heard.assert_is_signal(gain=0.01)
    assert heard.temperatures[0].celsius == 3.5


def test_another_encoding_is_named_by_an_option(tmp_path):
    path = save(tmp_path / "r.csv", "time,a,加速度、上下", *rows(), encoding="shift_jis")
    assert "give --encoding" in refused(path)
    read(path, ["a", "加速度、上下"], encoding="shift_jis").assert_is_signal()
    assert "--encoding is 'klingon'" in refused(path, encoding="klingon")


@pytest.mark.parametrize(
    "line",
    [
        "Sample rate: 50 Hz",
        "#Sample rate (sps):\t50",
        "# sample_rate_hz: 50.0",
        "Sampling frequency [kHz] = 0.05",
        "Scan rate,50,S/s",
        "fs=50",
        "SAMPLING_INTERVAL_S: 0.020000",
        "Sampling interval,20ms",
        "dt = .02",
        "Time step (µs): 2E4",
        "Sample rate,50,50",
        "Sample rate: 50 Hz\ndt = 0.0199",
    ],
)
def test_a_rate_or_step_that_the_header_states(tmp_path, line):
    untimed = (line.partition(",")[2] for line in CLEAN)
    read(save(tmp_path / "r.csv", line, "Start time,2024-03-15,14:30:00", *untimed)).assert_is_signal()


@pytest.mark.parametrize(
    "line",
    [
        *("Baud rate: 9600", "Sampling interval: 20", "Rate: 5 mm/h", "Data rate: 250 kbps"),
        *("Sample rate: 1,000 Hz", '"Sample rate: 1,000 Hz"', "Sample rate: 1 000 Hz", "Sample rate: 12,5 Hz"),
        *("Sample rate: 2'000", '"Sample rate: 1,024.0 Hz"', "Sample rate: 50 Hz\nGPS data rate: 1 Hz"),
    ],
)
def test_other_numbers_in_the_header_are_no_rate(tmp_path, line):
    untimed = (line.partition(",")[2] for line in CLEAN)
    assert "--rate HZ" in refused(save(tmp_path / "r.csv", line, *untimed))


def test_the_words_of_a_title_are_not_channels(tmp_path):
    path = save(tmp_path / "r.txt", "Deck of the old bridge at mid span", *rows(separator=" "))
    read(path, ["ch1", "ch2"]).assert_is_signal()


def test_names_above_units_and_notes_without_times(tmp_path):
    header = ["a,b", "g,g", *(f"{note},{note}" for note in ("IEPE", "Bessel", "AC", "Fixed", "Good"))]
    path = save(tmp_path / "r.csv", *header, *(line.partition(",")[2] for line in rows()))
    read(path, rate_hz=50).assert_is_signal(0, G)


@pytest.mark.parametrize("across", [3, 5, 8])
def test_one_channel_wrapped_over_a_line_is_never_read_as_several(tmp_path, across):
    wave = np.sin(np.arange(600) * 0.25) + np.random.default_rng(0).normal(0, 0.02, 600)
    np.savetxt(tmp_path / "r.txt", wave.reshape(-1, across), header="Old bridge, vertical")
    for options in {}, {"rate_hz": 100}:
        assert f"one channel written {across} values to a line" in refused(tmp_path / "r.txt", ["ch1"], **options)
    np.savetxt(tmp_path / "r.txt", np.outer(wave, np.linspace(1, 0.1, across)))
    assert len(read(tmp_path / "r.txt", ["ch1"], rate_hz=100).samples) == 600


@pytest.mark.parametrize("across", [3, 5, 8])
def test_a_wrapped_channel_is_seen_through_noise_and_quick_swings(tmp_path, across):
    noise = np.random.default_rng(across).normal(0, 1, (2, 1200 * across))
    wave = np.sin(np.arange(1200 * across) * 1.3)
    np.savetxt(tmp_path / "r.txt", (wave + noise[0]).reshape(-1, across))
    assert "values to a line" in refused(tmp_path / "r.txt", ["ch1"], rate_hz=100)
    for shared in wave[:1200, None], 0:
        np.savetxt(tmp_path / "r.txt", shared + noise[1].reshape(-1, across))
        assert len(read(tmp_path / "r.txt", ["ch1"], rate_hz=100).samples) == 1200


def test_a_comma_before_three_digits_needs_the_option(tmp_path):
    path = save(tmp_path / "r.csv", "time;a;b", *(f"{t};1,250;2,500" for t in ISO))
    assert "the comma in '2,500' could be a decimal mark; give --decimal comma" in refused(path)
    assert read(path, decimal="comma").samples[0].tolist() == [1.25, 2.5]
    assert read(path, decimal="point").samples[0].tolist() == [1250, 2500]


def test_a_point_before_three_digits_among_decimal_commas_needs_the_option(tmp_path):
    path = save(tmp_path / "r.csv", "time;a;b", *(f"{t};1.250;0,5" for t in ISO))
    assert "the point in '1.250' could separate thousands; give --decimal comma" in refused(path)
    assert read(path, decimal="comma").samples[0].tolist() == [1250, 0.5]


@pytest.mark.parametrize("line", [3, 150])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{START_S},0.1x,1.0", "a is '0.1x', which is not a number; mend it or leave the cell empty"),
        (f"{START_S},#DIV/0!,1.0", "a is '#DIV/0!', which is not a number"),
        ("#VALUE!,0.1,1.0", "time is '#VALUE!', which is not a number; mend or remove the line"),
        (",0.1,1.0", "has no time; mend or remove the line"),
        (f"{START_S},0.1", "has 2 cells, not 3"),
        (f"{START_S},0.1,1.0,1.0", "has 4 cells, not 3"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(tmp_path, line, text, message):
    error = refused(save(tmp_path / "r.csv", *CLEAN[: line - 1], text, *CLEAN[line:]))
    assert f"r.csv, line {line}: " in error
    assert message in error


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,a,b", "#VALUE!,0.1,1.0", *rows()], "line 2: time is '#VALUE!'"),
        (["time,a,b", *rows(["noon"] * 200)], "line 2: 'noon' is not a time"),
        ([], "holds no rows of numbers"),
        (CLEAN[:1], "holds no rows of numbers"),
        (["time,a,a", *rows()], "2 columns are named 'a'"),
        (["time,x,y", *rows()], "has no channel a, b, only x, y; name the channels in the site file"),
        (["time,a,b", *replaced(".", ",", rows())], "has 6 values under 3 headings"),
        (["time,a,b", *(f"{t},1.5,(0.25)" for t in SECONDS)], "b holds '(0.25)'; write a negative number with a minus"),
        (["time,a,b", *(f"{t},1.5,0.25-" for t in SECONDS)], "b holds '0.25-'; write a negative number with a minus"),
        (["time,a,b", *(f"{line}x" for line in rows())], "b is left out: it holds text, such as '0.98679x'"),
        (["time,a,b", *(f"{t},," for t in SECONDS)], "every value of deck is empty"),
        (["1.5," * 2000] * 4, "has 2001 columns"),
        (["1.5," * 100_000], "has a line of over 65536 characters"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, lines, message):
    assert message in refused(save(tmp_path / "r.csv", *lines))
