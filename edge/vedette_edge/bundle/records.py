"""Serialize shots and sweeps as named arrays, for clips and known answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.events import to_json_value
from vedette_hw.signal import Record


class _RecordHeader(msgspec.Struct):
    arrays: list[str]
    facts: dict[str, Any]
    path: str | None = None


def flatten_records(records: Sequence[Record]) -> dict[str, NDArray[Any]]:
    if not records:
        return {}
    # Paths and facts can contain a file name that is not UTF-8.
    headers = [
        _RecordHeader(list(record.arrays), *to_json_value([dict(record.facts), record.path]))
        for record in records
    ]
    arrays = {"records": np.frombuffer(msgspec.json.encode(headers), np.uint8)}
    for index, record in enumerate(records):
        arrays |= {f"record{index}_{name}": array for name, array in record.arrays.items()}
    return arrays


def restore_records(arrays: Mapping[str, NDArray[Any]]) -> tuple[Record, ...]:
    if "records" not in arrays:
        return ()
    headers = msgspec.json.decode(arrays["records"].tobytes(), type=list[_RecordHeader])
    return tuple(
        Record(
            {name: arrays[f"record{index}_{name}"] for name in header.arrays},
            header.facts,
            header.path,
        )
        for index, header in enumerate(headers)
    )
