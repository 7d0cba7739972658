import pytest

from vedette_hw.timing.time_column import find_time_column, parse_time_unit_s


@pytest.mark.parametrize(
    ("name", "unit_s"),
    [
        ("time", None),
        ("t", None),
        ("TIMESTAMP", None),
        ("Date/Time", None),
        ("date", None),
        ("time_s", 1),
        ("Time (s)", 1),
        ("elapsedSeconds", 1),
        ("millis", 1e-3),
        ("timeMs", 1e-3),
        ("Time [µs]", 1e-6),
        ("minute", 60),
    ],
)
def test_time_names(name, unit_s):
    assert find_time_column([name, "a"]) == 0
    assert parse_time_unit_s(name) == unit_s


@pytest.mark.parametrize(
    ("names", "index"),
    [
        ("temp,s,h,min,ms1,rise_time,T (C)", None),
        ("T,RH,co", None),
        ("co,T", None),
        ("t,temp,RH", 0),
        ("T,millis", 1),
        ("Date,Time,T", 1),
        (",t,a", 1),
    ],
)
def test_time_column_depends_on_other_names(names, index):
    assert find_time_column(names.split(",")) == index
