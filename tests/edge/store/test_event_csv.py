import csv
import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from vedette_edge.store.event_csv import escape_formula, write_events_csv

TOKENS = [*',;"\\[]{}=+-@: \t\r\n\xa0é', "null", ",null", "a", "1"]
TEXT = st.sampled_from(["ok", "a, b"]) | st.lists(st.sampled_from(TOKENS), max_size=3).map("".join)
NUMBER = st.integers(-9, 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUE = st.none() | st.booleans() | NUMBER | TEXT | st.lists(NUMBER | TEXT, max_size=2)
KEY = st.sampled_from(["a", "b", "µg", 'in"', "=x"])
FIELDS = st.dictionaries(KEY, VALUE | st.dictionaries(KEY, VALUE, max_size=2), max_size=3)
COMMON = dict.fromkeys(("id", "kind", "time", "box", "sensor"), "x")


def flatten_fields(fields, prefix=""):
    for key, value in fields.items():
        name = f"{prefix}{key}"
        yield from flatten_fields(value, f"{name}.") if isinstance(value, dict) else [(name, value)]
        if isinstance(value, list):
            yield from flatten_fields(dict(enumerate(value, 1)), f"{name}.")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(FIELDS.map(COMMON.__or__), max_size=6))
def test_every_value_has_a_cell_and_no_text_is_a_formula(events):
    output = io.StringIO(newline="")
    assert write_events_csv(lambda: events, output) == len(events)
    rows = csv.DictReader(io.StringIO(output.getvalue(), newline=""))
    for event, row in zip(events, rows, strict=True):
        for name, value in flatten_fields(event):
            cell = row.pop(escape_formula(name))
            if isinstance(value, str):
                assert cell == escape_formula(value)
                assert not cell.lstrip().startswith(tuple("=+-@"))
            else:
                assert json.loads(cell or "null") == value
        assert set(row.values()) <= {""}
