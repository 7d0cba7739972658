"""Device strings, and the selection of a source driver."""

import pytest

from vedette_hw.errors import InputError
from vedette_hw.signal import Fault
from vedette_hw.source import SourceOptions
from vedette_hw.sources import list_protocol_applications, open_sources, parse_device
from vedette_hw.util import plugins

PLUGIN = """
from vedette_hw.signal import Fault
from vedette_hw.source import SourceDriver, SourceHealth

class AcmeSource:
    can_wait = True

    def __init__(self, url, options):
        self.read = lambda: [Fault(0.0, "unplugged", url)]
        self.close = list
        self.get_health = lambda: SourceHealth(url, "unplugged", baud=options.baud)

DRIVER = SourceDriver(AcmeSource)
"""


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("/dev/ttyUSB0", ("/dev/ttyUSB0", None, None)),
        ("ze08:/dev/ttyUSB1", ("/dev/ttyUSB1", "ze08", None)),
        ("Lines@9600:/dev/ttyACM0", ("/dev/ttyACM0", "lines", 9600)),
        ("modbus@19200:/dev/ttyUSB2", ("/dev/ttyUSB2", "modbus", 19200)),
        ("gem:socket://host:7", ("socket://host:7", "gem", None)),
        ("modbus://host:502", ("modbus://host:502", None, None)),
        ("shots:2025", ("shots:2025", None, None)),
    ],
)
def test_parse_device_splits_only_protocol_prefixes(device, expected):
    assert parse_device(device) == expected


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [(None, ["gas", "infrasound"]), ("modbus", ["gas"]), ("gem", ["infrasound"]), ("lines", [])],
)
def test_protocol_selects_applications(protocol, expected):
    assert list_protocol_applications(protocol) == expected


def test_screen_cannot_be_joined_to_another_device(tmp_path):
    with pytest.raises(InputError, match="screen:// cannot be joined"):
        open_sources([str(tmp_path / "port"), "screen://"], SourceOptions())


def clear_plugin_caches():
    for function in vars(plugins).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def test_installed_package_adds_url_scheme(tmp_path, monkeypatch, request):
    (tmp_path / "acme_source.py").write_text(PLUGIN)
    (metadata := tmp_path / "acme-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[vedette.sources]\nacme = acme_source:DRIVER\n")
    monkeypatch.syspath_prepend(tmp_path)
    clear_plugin_caches()
    request.addfinalizer(clear_plugin_caches)
    source = open_sources(["acme://unit-7"], SourceOptions(baud=300))
    assert source.read() == [Fault(0.0, "unplugged", "acme://unit-7")]
    assert (source.can_wait, source.get_health().baud) == (True, 300)
