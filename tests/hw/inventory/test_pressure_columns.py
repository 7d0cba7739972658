import numpy as np
import pytest

from vedette_hw.files import read_recording
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.inventory.pressure_columns import find_pascals_per_unit, select_pressure_columns
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.source import SourceOptions


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (1, ["pressure_pa", "P (Pa)", "Pa", "PRESSURE_PA", "pressurePa", "pa_1", "data.p_pa"]),
        (100, ["p_hpa", "Pressure [hPa]", "pressure/hPa", "p (mbar)", "pressureHPa", "hPa"]),
        (1e-3, ["p_mPa", "p_mpa", "P (mPa)"]),
        (1e-6, ["p (\N{MICRO SIGN}Pa)", "p_uPa"]),
        (1e3, ["p_kPa"]),
        (1e5, ["pressure_bar"]),
        (1e6, ["p_MPa"]),
        (None, ["P_MPA", "pressure", "spare", "PA.STA..BDF", "Pa/s", "counts/Pa", "MB1", "bar"]),
    ],
)
def test_unit_is_parsed_from_name(expected, names):
    assert [find_pascals_per_unit(name) for name in names] == [expected] * len(names)


@pytest.mark.parametrize(
    ("elements", "others"),
    [
        ("pressure_pa", "temperature_c,battery_v,humidity,spare"),
        ("pressure", "Temp,vbat,millis,seq,RH,T,voltage,tempC,sensor temp (°C),wind_speed,lat"),
        ("ch1,ch2,ch4", "ch4_ppm,temp1,gps_time,pressure_hpa"),
        ("north,south,centre", "Battery (V),baro_hpa"),
        ("a_pa,b_hpa,c_mPa", "baro_hPa,pCO2_kPa,co2_ppm,spl_db"),
        ("infrasound", "pressure_hpa,gas_resistance"),
        ("voltage", "temperature"),
        ("baro_hpa", "temperature"),
        ("PA,PB,PC", "temp"),
        ("XX.TEMP..HDF,AK.WIND.01.BDF", "temp"),
        ("T1,V1,N2,S1,MB1,E1,O2,O3", "temp"),
    ],
)
def test_only_pressure_columns_are_elements(elements, others):
    names = (*others.split(","), *elements.split(","))
    columns = select_pressure_columns(SignalSpec(names, 100))
    assert [names[column] for column in columns] == elements.split(",")


def test_column_with_position_is_an_element():
    spec = SignalSpec(("wind", "a", "temp"), 100, positions_m=((0, 0), (0, 9), None))
    assert select_pressure_columns(spec) == [0, 1]


@pytest.mark.parametrize("pa_per_count", [0.5, {"p": 0.5}])
def test_temperature_needs_no_sensitivity_and_is_not_scaled(pa_per_count):
    chunk = counted_chunk(SignalSpec(("p", "temp"), 100), np.full((3, 2), 20.0))
    converted = ChannelMetadata(SourceOptions(pa_per_count=pa_per_count)).apply_to(chunk)
    assert (converted.spec.unit, converted.samples[0].tolist()) == ("Pa", [10, 20])


def test_position_code_may_omit_the_unit():
    chunk = counted_chunk(SignalSpec(("a_hpa", "b (Pa)"), 100), np.ones((3, 2)))
    options = SourceOptions(positions_m={"a": (0, 1), "b": (2, 3)})
    assert ChannelMetadata(options).apply_to(chunk).spec.positions_m == ((0, 1), (2, 3))


@pytest.mark.parametrize(
    ("name", "unit", "expected"),
    [("temp", "degC", "p (hPa)"), ("mq2", "V", "p"), ("s1", "kOhm", "p"), ("s1", "", "p")],
)
def test_units_row_renames_only_a_pressure_table(tmp_path, name, unit, expected):
    rows = "".join(f"{row},1000.{row},20.{row}\n" for row in range(9))
    (tmp_path / "log.csv").write_text(f"time,p,{name}\ns,hPa,{unit}\n{rows}")
    assert next(read_recording(tmp_path / "log.csv")).spec.channels == (expected, name)
