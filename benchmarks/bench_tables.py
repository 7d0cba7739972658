"""Reading tables of several dialects, compared with the faster of np.loadtxt and pandas."""

import gzip
import lzma
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from harness import make_sizes
from reading import compare_readers, make_reader, make_scratch_directory

RANDOM = np.random.default_rng(11)
SIZES = make_sizes(1_000, 20_000, "rows")
START = pd.Timestamp("2024-03-30 22:00")


def make_sensor_table(size, width=12):
    """Resistances of several magnitudes, as random walks."""
    walks = RANDOM.normal(0, 0.002, (size.count, width)).cumsum(axis=0)
    values = np.exp(RANDOM.uniform(2, 9, width) + walks)
    return pd.DataFrame(values, columns=[f"s{number}" for number in range(width)])


def make_timed_table(size, width=12):
    table = make_sensor_table(size, width).round(2)
    table.insert(0, "time_s", np.arange(size.count) / 2)
    return table


def make_dated_table(size):
    table = make_sensor_table(size, 4).round(3)
    table.insert(0, "time", START + pd.to_timedelta(np.arange(size.count), "s"))
    return table


def assert_same_table(signal, answer):
    table = pd.DataFrame(answer)
    times = table.iloc[:, 0].to_numpy()
    times_s = times.astype("M8[ms]").astype(float) / 1e3 if times.dtype.kind == "M" else times
    np.testing.assert_allclose(signal.times_s, times_s, rtol=1e-12)
    np.testing.assert_allclose(signal.samples, table.iloc[:, 1:].select_dtypes("number"), 1e-12)


def make_peers(path, dtype=float, **pandas_options):
    return {
        "loadtxt": partial(np.loadtxt, path, dtype, delimiter=",", skiprows=1),
        "pandas": partial(pd.read_csv, path, **pandas_options),
    }


def measure_plain_tables():
    with make_scratch_directory() as directory:
        path = directory / "table.csv"
        for size in SIZES:
            make_timed_table(size).to_csv(path, index=False)
            yield compare_readers(
                "CSV, 13 columns", size, make_reader(path), make_peers(path), assert_same_table
            )
        for size in SIZES:
            make_dated_table(size).to_csv(path, index=False)
            peers = make_peers(path, "M8[s]" + 4 * ",f8", parse_dates=[0], date_format="ISO8601")
            yield compare_readers(
                "CSV, ISO dates", size, make_reader(path), peers, assert_same_table
            )
        for size in make_sizes(1_000, 180_000, "rows"):
            counts = RANDOM.normal(0, 900, size.count).astype(int)
            pd.Series(counts, name="counts").to_csv(path, index=False)
            yield compare_readers(
                "CSV, one column",
                size,
                make_reader(path, rate_hz=50),
                make_peers(path),
                assert_same_column,
            )


def assert_same_column(signal, answer):
    np.testing.assert_array_equal(signal.samples.ravel(), np.ravel(answer))


def measure_spreadsheet_tables():
    """np.loadtxt reads none of these unaided."""

    def make_labelled_table(size):
        return make_timed_table(size).assign(
            label=np.repeat(["air", "ripe banana"], size.count // 2)
        )

    def make_sparse_table(size):
        table = make_timed_table(size)
        return table.mask((RANDOM.random(table.shape) < 0.01) & (table.columns != "time_s"))

    german = {"sep": ";", "decimal": ","}
    local = {"date_format": "%d/%m/%Y %H:%M:%S"}
    with make_scratch_directory() as directory:
        path = directory / "table.csv"
        for feature, make, write_options, read_options in (
            (
                "CSV, decimal commas, CRLF",
                make_timed_table,
                german | {"lineterminator": "\r\n"},
                german,
            ),
            ("CSV, a label column", make_labelled_table, {}, {}),
            ("CSV, empty cells", make_sparse_table, {}, {}),
            ("CSV, day-first dates", make_dated_table, local, local | {"parse_dates": [0]}),
        ):
            for size in SIZES:
                make(size).to_csv(path, index=False, **write_options)
                peers = {"pandas": partial(pd.read_csv, path, **read_options)}
                yield compare_readers(feature, size, make_reader(path), peers, assert_same_table)


def measure_compressed_tables():
    with make_scratch_directory() as directory:
        for size in SIZES:
            text = make_timed_table(size).to_csv(index=False).encode()
            for suffix, library, packed in (
                ("gz", gzip, gzip.compress(text, 1)),
                ("xz", lzma, lzma.compress(text, preset=0)),
            ):
                path = directory / f"table.csv.{suffix}"
                path.write_bytes(packed)
                unpack = f"{library.__name__}.decompress", partial(library.decompress, packed)
                yield compare_readers(
                    f"CSV in {suffix}",
                    size,
                    make_reader(path),
                    make_peers(path),
                    assert_same_table,
                    unpack,
                )


def measure_feature_tables():
    def assert_same(signal, answer):
        np.testing.assert_allclose(
            signal.samples, np.column_stack([answer[1], answer[0].toarray()])
        )

    with make_scratch_directory() as directory:
        path = directory / "batch.dat"
        for size in make_sizes(100, 1_000, "rows"):
            form = "%d " + " ".join(f"{index}:%.6f" for index in range(1, 129))
            np.savetxt(
                path, np.c_[RANDOM.integers(1, 7, size.count), make_sensor_table(size, 128)], form
            )
            peers = {"scikit-learn": partial(load_svmlight_file, path)}
            yield compare_readers(
                "libsvm table, 128 features", size, make_reader(path), peers, assert_same
            )


def measure_rows():
    for measure in (
        measure_plain_tables,
        measure_spreadsheet_tables,
        measure_compressed_tables,
        measure_feature_tables,
    ):
        yield from measure()
