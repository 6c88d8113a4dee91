"""Universal files, written by pyuff."""

import pytest
import pyuff

from tests.firmware_bridge.recordings.signals import (
    HALVES,
    SECONDS,
    A,
    B,
    G,
    assert_damage_gets_one_line,
    assert_is_two_captures,
    read,
    refused,
)

NAMES = ["7.x", "7.z"]


def uff(path, part=slice(200), signs=(1, 1), x=SECONDS, **changes):
    for direction, values, sign in zip((1, 3), (A[part], B[part]), signs, strict=True):
        dataset = {"type": 58, "binary": 0, "func_type": 1, "id1": "Time", "id3": "15-Mar-24 14:30:00", "rsp_node": 7}
        dataset |= {"rsp_dir": sign * direction, "ref_node": 0, "ref_dir": 0, "data": sign * values}
        dataset |= {"x": x[: len(values)], "abscissa_spacing": 1, "abscissa_spec_data_type": 17}
        dataset |= {"ordinate_spec_data_type": 12, "orddenom_spec_data_type": 0, "ordinate_axis_units_lab": "g"}
        pyuff.UFF(str(path / "r.uff")).write_sets(dataset | changes, "add")
    return path / "r.uff"


@pytest.mark.parametrize(("binary", "even"), [(0, 1), (1, 1), (0, 0)], ids=["text", "binary", "uneven"])
@pytest.mark.parametrize("signs", [(1, 1), (1, -1)])
def test_time_records_point_along_the_axis_that_names_them(tmp_path, binary, even, signs):
    read(uff(tmp_path, signs=signs, binary=binary, abscissa_spacing=even), NAMES).assert_is_signal(gain=G)


def test_each_capture_has_its_own_date(tmp_path):
    uff(tmp_path, HALVES[0])
    assert_is_two_captures(read(uff(tmp_path, HALVES[1], id3="15-Mar-24 15:30:00"), NAMES), 3600)


def test_the_unit_of_the_time_axis(tmp_path):
    read(uff(tmp_path, x=SECONDS * 1000, abscissa_axis_units_lab="ms"), NAMES).assert_is_signal(gain=G)


@pytest.mark.parametrize(
    "changes",
    [
        {"func_type": 4},
        {"abscissa_spec_data_type": 18},
        {"abscissa_spec_data_type": 0, "abscissa_axis_units_lab": "Hz"},
    ],
    ids=str,
)
def test_spectra_are_not_taken_for_samples(tmp_path, changes):
    assert "holds no time record" in refused(uff(tmp_path, **changes))


@pytest.mark.parametrize(("label", "gain"), [("NONE", 0.0254), ("g", G)])
def test_dataset_164_gives_the_unit_where_no_label_does(tmp_path, label, gain):
    inches = {"type": 164, "units_code": 7, "length": 1 / 0.0254, "force": 0.2248, "temp": 1.8, "temp_offset": 459.67}
    pyuff.UFF(str(tmp_path / "r.uff")).write_sets(inches, "add")
    read(uff(tmp_path, ordinate_axis_units_lab=label), NAMES, unit="gal").assert_is_signal(gain=gain)


@pytest.mark.parametrize(("binary", "encoding"), [(0, "utf-8"), (0, "cp1252"), (0, "utf-16"), (1, "cp1252")])
def test_labels_as_any_system_saves_them(tmp_path, binary, encoding):
    path = uff(tmp_path, binary=binary, ordinate_axis_units_lab="cm/s2")
    data = path.read_bytes().replace(b"cm/s2", b"cm/s\xb2")
    path.write_bytes(data.decode("latin-1").encode("latin-1" if binary else encoding))
    read(path, NAMES).assert_is_signal(gain=0.01)


def test_a_damaged_file_gets_one_line(tmp_path):
    path = uff(tmp_path)
    path.write_bytes(path.read_bytes()[:-300])
    assert "its last dataset has no end" in refused(path, NAMES[:1])
    assert_damage_gets_one_line(path)
