import pytest

from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.config import list_paths, load_config
from vedette_hw.errors import InputError
from vedette_hw.sources.modbus.register_map import read_register_map
from vedette_hw.util.config import read_settings
from vedette_hw.util.paths import PathKind


def load_config_text(tmp_path, text, **flags):
    path = tmp_path / "box.toml"
    path.write_text(text)
    return load_config(path, flags)


def test_file_and_flags_give_equal_configs(tmp_path):
    text = 'device = "/dev/a"\nRate = 2\nchannels = "x, y"\nmodel = "gas"\ndata-dir = "/d"'
    flags = dict(device=["/dev/a"], rate=2.0, channels=("x", "y"), model="gas", data_dir="/d")  # noqa: C408
    assert load_config_text(tmp_path, "\ufeff" + text) == load_config(None, flags)


def test_choices_ignore_case_and_accept_typographic_units():
    table = {"preset": "WHO", "limits": {"co": {"levels": {"high": 1}, "unit": "µg/m³"}}}
    gas = read_settings(table, GasOptions, "[gas]")
    assert (gas.preset, gas.limits["co"].unit) == ("who", "ug/m3")
    modbus = read_register_map({"channels": {"t": {"register": 0, "type": "FLOAT32"}}})
    assert modbus.channels["t"].type == "float32"


def test_flags_override_file(tmp_path):
    config = load_config_text(
        tmp_path, '[[sensors]]\ndevice = "/dev/a"\nrate = 2', rate=5.0, input=["f"]
    )
    assert (config.sensors[0].rate, config.sensors[0].device, config.input) == (5, (), ("f",))


PATHS_CONFIG = """
    data-dir = "state"
    Model = "m.bundle"
    geometry = "/etc/array.csv"
    web = {token_file = "token"}
    mqtt = {host = "h", CA-File = "ca.pem"}
    updates = {repository = "https://h/releases", root = "root.json"}
    thz = {reference_file = "air.txt"}
    [[sensors]]
    name = "a"
    radar = {masks_dir = "masks", picture = {map_file = "map.png"}}
    [[sensors]]
    name = "b"
    model = "gas"
"""


def test_declared_paths_are_resolved_against_config_directory(tmp_path):
    config = load_config_text(tmp_path, PATHS_CONFIG)
    assert config.data_dir == str(tmp_path / "state")
    assert [sensor.model for sensor in config.sensors] == [str(tmp_path / "m.bundle"), "gas"]
    assert config.updates.repository == "https://h/releases"
    files = ("m.bundle", "/etc/array.csv", "token", "ca.pem", "root.json", "air.txt", "map.png")
    assert set(list_paths(config, PathKind.INPUT_FILE)) == {tmp_path / name for name in files}
    assert list_paths(config, PathKind.OUTPUT_DIRECTORY) == [tmp_path / "masks"]


def test_keys_that_resemble_path_settings_are_not_rewritten(tmp_path):
    text = """
        webhooks = [{url = "https://h", headers = {X-Upload-Dir = "/in", Model = "m", Root = "~"}}]
        updates = {sensor_channels = {root = "beta", log_file = "stable"}}
    """
    config = load_config_text(tmp_path, text)
    assert config.webhooks[0].headers == {"X-Upload-Dir": "/in", "Model": "m", "Root": "~"}
    assert config.updates.sensor_channels == {"root": "beta", "log_file": "stable"}
    assert list_paths(config, PathKind.OUTPUT_DIRECTORY) == []


def test_top_level_keys_are_sensor_defaults(tmp_path):
    config = load_config_text(
        tmp_path, 'baud = 9600\n[[sensors]]\nname="a"\n[[sensors]]\nname="b"\nbaud=300'
    )
    assert [(sensor.name, sensor.baud) for sensor in config.sensors] == [("a", 9600), ("b", 300)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("devise = 'x'", "write 'device'"),
        ("[[sensors]]\nbox = 'x'", "move it above"),
        ("[web]\nenabeld = false", "write 'enabled'"),
        ("rate = -1", "rate"),
        ("rate = nan", "rate"),
        ("rate = ", "TOML"),
        ("[sensors]\nname = 'x'", r"\[\[sensors\]\]"),
        ("name = '../x'", "name"),
        ("box = 'North Ridge'", "name is up to 64 letters.*no space"),
        ("[mqtt]\nhost = 'h'\ntopic = 'a/#'", "a topic .* no . or #"),
        ("[updates]\nchannel = 'a b'", "channel is up to 64"),
        ("baud = '9600'", "baud, expected a whole number, got text in quotes"),
        ("alarm_command = 'siren -v'", r"for alarm_command, expected a \[list\]"),
        ("[gas]\npreset = 'eu'", r"no 'eu' in \[gas\]: use gbt18883, none, paper, who"),
        ("[[sensors]]\n[[sensors]]", "same name"),
        ("data_dir = '~no-such-user/data'", "Cannot resolve the path '~no-such-user/data'"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
        pytest.param("rate = " + "[" * 5000, "TOML", id="deep"),
    ],
)
def test_invalid_config_reports_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_config_text(tmp_path, text)
