import numpy as np
import pytest

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.source import SourceOptions

COUNTS = SignalSpec(("AV.ADKI.01.BDF", "AV.ADKI.02.BDF"), 20, "counts")


def apply_geometry(tmp_path, text, spec=COUNTS, value=1000.0, start_s=0, **options):
    (tmp_path / "geometry").write_text(text)
    metadata = ChannelMetadata(SourceOptions(geometry=tmp_path / "geometry", **options))
    return metadata.apply_to(counted_chunk(spec, np.full((5, 2), value), start_s))


def make_stationxml(*epochs):
    channels = "".join(
        f'<Channel code="BDF" locationCode="{location}" {dates}><Latitude>1</Latitude>'
        f"<Longitude>2</Longitude><Response><InstrumentSensitivity><Value>{value}</Value>"
        "<InputUnits><Name>Pa</Name></InputUnits><OutputUnits><Name>count</Name></OutputUnits>"
        "</InstrumentSensitivity></Response></Channel>"
        for location in ("01", "02")
        for dates, value in epochs
    )
    return f'<a><Network code="AV"><Station code="ADKI">{channels}</Station></Network></a>'


@pytest.mark.parametrize(
    "text",
    [
        "location,east_m,north_m,note\n01,1.5,2,\n02,-3,4,odd\n",
        "\ufeffOur array\r\n\r\nLocation;North (m);East (m)\r\n2;4;-3\r\n;;\r\n1;2;1,5\r\n",
        "station\tlocation\tx\ty\nadki\t01\t1.5\t2\nadki\t02\t-3\t4\nother\t01\t0\t0",
        "code  east  north\nAV.ADKI.01.BDF  1.5  2\nADKI.02  -3  4\n",
    ],
)
def test_geometry_table_dialects(tmp_path, text):
    assert apply_geometry(tmp_path, text).spec.positions_m == ((1.5, 2), (-3, 4))


@pytest.mark.parametrize(
    "row", ["01;1.035,25;2;56.000", '01,"1,035.25",2,"56,000"', "01;1 035,25;2;56 000"]
)
def test_thousands_and_decimal_separators_are_distinguished(tmp_path, row):
    header = row[2].join(["code", "east_m", "north_m", "counts_per_pa"])
    chunk = apply_geometry(tmp_path, f"{header}\n{row}\n02{row[2:]}", value=112_000.0)
    assert (chunk.spec.positions_m[0], chunk.samples[0, 0]) == ((1035.25, 2), 2)


def test_degrees_across_the_date_line(tmp_path):
    spec = apply_geometry(tmp_path, "code,lat,lon\n01,60,179.9995\n02,60.001,-179.9995").spec
    assert np.allclose(spec.positions_m, [(0, 0), (55.8, 111.4)], atol=0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("code,east_m,north_m\nA,1,2\nB,3,4", "about A, B, but the channels are AV.ADKI.01.BDF, "),
        ("code,east_m,north_m\n01,1,2\n01,3,4", "line 3 gives 01 a second time"),
        ("code,east_m,north_m\n01,1,5,2,5", "more cells"),
        ("code,east_m,north_m\n01,1,", "only one of"),
        ("code,lat,lon\n01,-116,43", "lat=-116 must be in"),
        ('code,east_m,north_m\n01,"1,035",2', "decimals or thousands"),
        ("code;counts_per_pa\n01;56.000", "two ways"),
        ("code;counts_per_pa\n01;56,000", "two ways"),
        ("1,2,3", "no header"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        ("<a><Network>", "not valid StationXML"),
    ],
)
def test_invalid_geometry_error_names_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        apply_geometry(tmp_path, text)


def test_settings_override_geometry_file(tmp_path):
    text = "code,east_m,north_m,pa_per_count\n01,1,2,0.5\n02,3,4,0.5"
    chunk = apply_geometry(tmp_path, text, pa_per_count={"02": 0.25}, positions_m={"01": (7, 8)})
    assert (chunk.spec.unit, chunk.spec.positions_m) == ("Pa", ((7, 8), (3, 4)))
    assert chunk.samples[0].tolist() == [500, 250]


def test_pascals_are_never_scaled_twice(tmp_path):
    text = make_stationxml(("", 100))
    scaled_spec = SignalSpec(COUNTS.channels, 20, "Pa", counts_per_pa=(1000, 1000))
    assert apply_geometry(tmp_path, text, scaled_spec, 0.123).samples[0, 0] == 1.23
    for unit in ("Pa", None):
        chunk = apply_geometry(tmp_path, text, SignalSpec(COUNTS.channels, 20, unit), 0.123)
        assert (chunk.samples[0, 0], chunk.spec.unit) == (0.123, unit)


def test_epoch_is_selected_by_recording_time(tmp_path):
    text = make_stationxml(('endDate="2020-01-01T00:00:00Z"', 10), ('startDate="2020-01-01"', 100))
    assert [apply_geometry(tmp_path, text, start_s=s).samples[0, 0] for s in (1.5e9, 1.6e9)] == [
        100,
        10,
    ]


def test_one_missing_sensitivity_leaves_all_in_counts(tmp_path, caplog):
    chunk = apply_geometry(tmp_path, "code,counts_per_pa\n01,100")
    assert (chunk.spec.unit, chunk.samples[0].tolist()) == ("counts", [1000, 1000])
    assert "AV.ADKI.02.BDF has no sensitivity" in caplog.text


def test_inconsistent_inventory_gives_positions_but_no_pascals(caplog):
    directory = get_shared_path("infrasound/park_gem_array")
    options = SourceOptions(geometry=directory / "XP_PARK_inventory.xml")
    ((_, items),) = read_recordings([str(directory / "aftershock_beginning.mseed")], options)
    spec = next(items).spec
    assert (spec.unit, len(set(spec.positions_m))) == ("counts", 20)
    assert "0.0035012 Pa/count" in caplog.text
