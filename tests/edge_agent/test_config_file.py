from pathlib import Path

import pytest

from edge_agent.site import load_site
from firmware_bridge.errors import InputError

SITE = """\
site: old-bridge
rate_hz: 64
unit: m/s2
nodes:
  north: {channels: [north.x, north.z]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
        return load_site(tmp_path / "site.yaml")

    return load


def test_values_are_read_as_their_keys_call_for(load):
    site = load(
        "site: 010\nrate_hz: 064\nunit: M/S²\ntemperature: no\n"
        "nodes:\n"
        "  1234: {channels: [1, 1.10, 12:30, on], address: 1234, scale: 1e-3}\n"
        "  2024-01-01: {channels: [{name: 007, unit: G}], address: 006}\n"
        "predictor: {lags: 010, neurons: 12.0}\n"
        "uplink: {url: 'mqtt://localhost', version: 3.1.1, allow_plain_password: No}\n"
    )
    assert (site.site, site.rate_hz, site.unit, site.temperature) == ("010", 64, "m/s2", "no")
    assert site.channels == ("1", "1.10", "12:30", "on", "007")
    assert [node.address for node in site.nodes.values()] == [1234, "006"]
    assert list(site.nodes) == ["1234", "2024-01-01"]
    assert site.nodes["1234"].scale == 0.001
    assert (site.predictor.lags, site.predictor.neurons) == (10, 12)
    assert (site.uplink.version, site.uplink.allow_plain_password) == ("3.1.1", False)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SITE, "utf-8-sig"),
        (SITE, "utf-16"),
        (SITE.replace("m/s2", "m/s²  # at 20 °C"), "cp1252"),
        (SITE.replace("\n", "\r\n"), "utf-8"),
        (SITE.replace(": ", ":\t").replace("\n", "\t# why\n"), "utf-8"),
        (SITE.replace("  ", "\N{NO-BREAK SPACE}" * 2), "utf-8"),
        (f"---\n{SITE}segments:\n  # mode: window\nsources:\nmodel:\n", "utf-8"),
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(load, text, encoding):
    assert load(text, encoding) == load(SITE)


def test_paths_and_their_defaults_start_from_the_file(load, tmp_path):
    site = load(SITE + "model: models/2024\nsources: [{type: serial, port: /dev/ttyUSB0, protocol: lines}]")
    assert (site.model, site.state_dir) == (tmp_path / "models/2024", tmp_path / "state")
    assert site.sources[0].port == Path("/dev/ttyUSB0")


def test_a_merged_section_gives_way_to_its_own_keys(load):
    site = load(SITE + "  a: &like {channels: [a], unit: g}\n  b: {<<: *like, channels: [b]}\n")
    assert (site.nodes["b"].channels, site.nodes["b"].unit) == (("b",), "g")


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("segmnts: {}", "line 6: segmnts is not a setting; did you mean segments?"),
        ("mode: window", "line 6: mode is not a setting; did you mean segments.mode?"),
        ("rate_hz: 100", "line 6: rate_hz is already set on line 2; keep one"),
        ("  north: {channels: [y]}", "line 6: nodes.north is already set on line 5"),
        ("segments:\n  mode: windw", "line 7: segments.mode is 'windw'; did you mean window?"),
        ("filter:\n  order: 4\n  cutoff_hz: 40", "line 8: filter.cutoff_hz is 40; at 64 Hz it must be"),
        ("filter:\n  cutoff_hz: 6,4", "line 7: filter.cutoff_hz is '6,4'; give a number such as 6.4"),
        ("filter: {cutoff_hz: 6,4}", "with a point, not a comma"),
        ("filter: {cutoff_hz:6}", "with a space after the colon"),
        ("filter: {order: 4.5}", "filter.order is '4.5'; give a whole number"),
        ("max_lateness_s: 12:30", "max_lateness_s is '12:30'; give a number"),
        ("max_lateness_s: nan", "max_lateness_s is 'nan'"),
        ("max_lateness_s:", "max_lateness_s has no value"),
        ("  south: {channels: a}", "nodes.south.channels is 'a'; give a list"),
        ("  south:\n    unit: g", "line 6: nodes.south.channels is missing"),
        ("sources:\n  - {type: usb}", "line 7: sources.0.type is 'usb'; give one of serial, tcp, mqtt"),
        ("sources:\n  - {port: a}", "line 7: sources.0.type is missing"),
        ("uplink:\n  url: http://host", "line 6: uplink has the url 'http://host'"),
        ("segments:\n\tmode: window", "line 7: is indented with a tab; use spaces"),
        ("groups: {all: [north\nmodel: m", "line 6: is not valid YAML"),
        ("model: !!python/object/apply:os.getcwd []", "line 6: model starts with !"),
        ("groups: " + "[" * 5000, "nested over 20 deep"),
        ("# " + "x" * 300_000, "is over 256 kB"),
        ("groups: &loop {<<: *loop}", "merges something other"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_told_with_its_line_and_remedy(load, added, message):
    with pytest.raises(InputError, match=r"site\.yaml") as error:
        load(SITE + added)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_aliases_cannot_multiply_without_limit(load):
    names = ", ".join(["north"] * 300)
    groups = "".join(f"  g{number}: *nodes\n" for number in range(300))
    with pytest.raises(InputError, match="use fewer aliases"):
        load(f"{SITE}groups:\n  first: &nodes [{names}]\n{groups}")


@pytest.mark.parametrize(
    "uplink",
    [
        "{url: 'mqtts://host', password: hunter2}",
        "{url: 'mqtts://host', password:hunter2}",
        "{url: 'mqtts://host', password: *hunter2}",
        "{url: 'mqtts://host', password: !x!hunter2 }",
        "{url: 'mqtts://host', password: 'hunter2}",
        "{url: 'mqtts://user:hunter2@host'}",
        "{url: 'https://host/?token=hunter2'}",
        "mqtts://user:hunter2@host",
    ],
)
def test_a_secret_is_never_repeated(load, uplink):
    with pytest.raises(InputError, match="line 6") as error:
        load(f"{SITE}uplink: {uplink}\n")
    assert "hunter2" not in str(error.value)


def test_a_file_that_holds_no_settings_is_named(load, tmp_path):
    for text, message in ("", "is empty"), ("hunter2", "the file is a single value"), ("\na: \a", "line 2: has a ch"):
        with pytest.raises(InputError, match=message):
            load(text, "cp1252")
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        load_site(tmp_path / "absent.yaml")
