"""Write chunks as miniSEED 2, which every seismological tool opens."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymseed import DataEncoding, MS3Record, nslc2sourceid

from vedette_hw.files.waveform.mseed_sidecar import get_sidecar_path, write_sidecar
from vedette_hw.signal import Chunk, Floats, SignalSpec

_RECORD_BYTES = 512
_COUNT_FIELD = slice(30, 32)  # of a record's header
_FLUSH_S = 60.0
_PACK_ROWS = 512
# Readers merge records that are less than half a period apart, which would undo a re-anchoring.
_DRIFT_PERIODS = 0.6
_SHORT_STEP = 0.45  # in periods: a step shorter than nominal by this much starts a new record
_RATE_TOLERANCE = 2e-5
# At this relative rate error, every record would end before it is half full.
_SLEW_THRESHOLD = 0.004
_STEPS_FOR_SLEW = 64
_DEFAULT_COUNTS_PER_PA = 1000.0  # tried for pascals without a known sensitivity
_STEIM2_LIMIT = 2**28  # so that each difference fits in 30 bits
_BANDS = {"F": 1000, "C": 250, "H": 80, "B": 10, "M": 1.01, "L": 0}
_SEED_CODE = re.compile(r"[A-Z0-9]{0,2}\.[A-Z0-9]{1,5}\.[A-Z0-9]{0,2}\.[A-Z0-9]{3}")


class MseedWriter:
    """Times samples by count from an anchor, which is reset when their times drift from it."""

    def __init__(self, path: Path, spec: SignalSpec) -> None:
        self._path, self._spec = path, spec
        self._codes = assign_seed_codes(spec.channels, spec.rate_hz)
        self._file = path.open("wb", buffering=0)
        self._buffered: list[Chunk] = []
        self._buffered_row_count = 0
        self._packers: list[_ChannelPacker] = []
        self._base_rate_hz = self._rate_hz = spec.rate_hz
        self._anchor_s, self._rows_since_anchor, self._error_periods = -np.inf, 0, 0.0
        self._flushed_s: float | None = None

    def write(self, chunk: Chunk) -> None:
        if not len(chunk):
            return
        self._buffered.append(chunk)
        self._buffered_row_count += len(chunk)
        if self._flushed_s is None:
            self._flushed_s = float(chunk.times_s[0])
        if is_flush_due := chunk.times_s[-1] - self._flushed_s >= _FLUSH_S:
            self._flushed_s = float(chunk.times_s[-1])
        if is_flush_due or self._buffered_row_count >= _PACK_ROWS:
            self._write_buffered(flush=bool(is_flush_due))

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._write_buffered(flush=True)

    def _write_buffered(self, flush: bool) -> None:
        chunks, self._buffered, self._buffered_row_count = self._buffered, [], 0
        records: list[bytes] = []
        if chunks:
            times_s = np.concatenate([chunk.times_s for chunk in chunks])
            samples = np.concatenate([chunk.samples for chunk in chunks])
            if not self._packers:
                self._initialize_channels(times_s, samples)
            records = self._pack_samples(times_s, samples)
        for packer in self._packers if flush else ():
            records += packer.pack_records(flush=True)
        self._append_records(b"".join(records))
        if flush and self._packers:
            get_sidecar_path(self._path).touch()  # the oldest files are evicted first

    def _initialize_channels(self, times_s: Floats, samples: Floats) -> None:
        """Choose the file's rate from the first samples' times, and its scale from their values."""
        spec, steps_s = self._spec, np.diff(times_s)
        if len(regular_steps_s := steps_s[abs(steps_s * spec.rate_hz - 1) < 0.1]) > _PACK_ROWS // 2:
            measured_hz = float(np.float32(1 / regular_steps_s.mean()))
            self._base_rate_hz = self._rate_hz = (
                measured_hz
                if abs(measured_hz / spec.rate_hz - 1) > _RATE_TOLERANCE
                else spec.rate_hz
            )
        scales = spec.counts_per_pa or (_DEFAULT_COUNTS_PER_PA,) * len(self._codes)
        is_stored_as_counts = (
            spec.unit == "Pa" and _as_counts(np.nan_to_num(samples), scales) is not None
        )
        write_sidecar(self._path, spec, self._codes, scales if is_stored_as_counts else None)
        self._packers = [
            _ChannelPacker(code, self._rate_hz, scale if is_stored_as_counts else 1.0)
            for code, scale in zip(self._codes, scales, strict=True)
        ]

    def _pack_samples(self, times_s: Floats, samples: Floats) -> list[bytes]:
        records: list[bytes] = []
        first = 0
        while first < len(times_s):
            batch_times_s = times_s[first : first + 8 * _PACK_ROWS]
            errors = (batch_times_s - self._anchor_s) * self._rate_hz - np.arange(
                len(batch_times_s)
            )
            errors -= self._rows_since_anchor
            # After two short steps, a new record would overlap the end of the previous one.
            is_short = errors < np.append(self._error_periods, errors[:-1]) - _SHORT_STEP
            needs_anchor = (abs(errors) > _DRIFT_PERIODS) | is_short
            count = int(needs_anchor.argmax()) if needs_anchor.any() else len(batch_times_s)
            start_s = self._anchor_s + self._rows_since_anchor / self._rate_hz
            for packer, values in zip(self._packers, samples[first : first + count].T, strict=True):
                records += packer.add(start_s, values) if count else packer.pack_records(flush=True)
            first, self._rows_since_anchor = first + count, self._rows_since_anchor + count
            self._error_periods = float(errors[count - 1]) if count else 0.0
            if not count:
                self._track_clock_slew(batch_times_s[: _STEPS_FOR_SLEW + 1])
                self._anchor_s, self._rows_since_anchor = float(batch_times_s[0]), 0
        return records

    def _track_clock_slew(self, times_s: Floats) -> None:
        """While the clock is slewing, give the records its apparent rate."""
        steps_s = np.diff(times_s)
        drift_periods = abs(steps_s.sum() * self._rate_hz - len(steps_s))  # under 2 for jitter
        is_measurable = len(steps_s) == _STEPS_FOR_SLEW or drift_periods > 2
        if not is_measurable or abs(steps_s * self._spec.rate_hz - 1).max() > 0.6:
            return
        rate_hz = float(np.float32(1 / steps_s.mean()))
        is_slewed = abs(rate_hz / self._base_rate_hz - 1) > _SLEW_THRESHOLD
        is_sustained = (
            self._rate_hz != self._base_rate_hz
            or 0 < self._rows_since_anchor < _DRIFT_PERIODS / _SLEW_THRESHOLD
        )
        self._rate_hz = rate_hz if is_slewed and is_sustained else self._base_rate_hz
        for packer in self._packers:
            packer.rate_hz = self._rate_hz

    def _append_records(self, data: bytes) -> None:
        """On a write error, truncate the file to complete records."""
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:
            with self._file, suppress(OSError):
                os.ftruncate(
                    self._file.fileno(), self._file.tell() // _RECORD_BYTES * _RECORD_BYTES
                )
            raise


class _ChannelPacker:
    def __init__(self, code: str, rate_hz: float, scale: float) -> None:
        self.rate_hz, self._scale = rate_hz, scale
        self._start_s, self._values = 0.0, np.empty(0)
        self._is_integer = True  # never returns to True: ObsPy merges only equal data types
        self._template = MS3Record(reclen=_RECORD_BYTES)
        self._template.formatversion = 2
        self._template.sourceid = nslc2sourceid(*code.split("."))

    def add(self, start_s: float, values: Floats) -> list[bytes]:
        """Append contiguous values and return the completed records. NaN ends a record."""
        records: list[bytes] = []
        edges = np.flatnonzero(np.diff(np.isfinite(values), prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2).tolist():
            if first:
                records += self.pack_records(flush=True)
            self._start_s = start_s + (first - len(self._values)) / self.rate_hz
            self._values = np.concatenate([self._values, values[first:stop]])
        return records + self.pack_records(flush=not np.isfinite(values[-1]))

    def pack_records(self, flush: bool) -> list[bytes]:
        """Pack the buffered values. Without `flush`, those of the last record stay buffered."""
        if not len(self._values):
            return []
        counts = _as_counts(self._values, self._scale) if self._is_integer else None
        self._is_integer = counts is not None
        stored: NDArray[Any]
        if counts is None:
            stored, sample_type, encoding = self._values * self._scale, "d", DataEncoding.FLOAT64
        else:
            fits_steim2 = abs(counts).max() < _STEIM2_LIMIT
            stored, sample_type = counts.astype(np.int32), "i"
            encoding = DataEncoding.STEIM2 if fits_steim2 else DataEncoding.INT32
        self._template.encoding, self._template.samprate = encoding, self.rate_hz
        self._template.starttime = round(self._start_s * 1e6) * 1000
        records: list[bytes] = list(self._template.generate(stored, sample_type))
        retained_count = 0 if flush else int.from_bytes(records.pop()[_COUNT_FIELD], "big")
        self._start_s += (len(stored) - retained_count) / self.rate_hz
        self._values = self._values[len(stored) - retained_count :]
        return records


def _as_counts(values: Floats, scale: float | Sequence[float]) -> Floats | None:
    counts: Floats = np.rint(values * scale)
    return counts if np.array_equal(counts / scale, values) and abs(counts).max() < 2**31 else None


def assign_seed_codes(channels: Sequence[str], rate_hz: float) -> list[str]:
    """Keep names that are SEED codes. The others become stations of the network XX."""
    band = next(band for band, min_rate_hz in _BANDS.items() if rate_hz >= min_rate_hz)
    used_codes = {name for name in channels if _SEED_CODE.fullmatch(name)}
    codes = []
    for number, name in enumerate(channels, 1):
        code = name
        if not _SEED_CODE.fullmatch(name):
            site = name.split(".")[1] if name.count(".") == 3 else name
            station = re.sub(r"[^A-Z0-9]", "", site.upper())[:5] or f"S{number}"
            while (code := f"XX.{station}..{band}DF") in used_codes:
                station, number = f"S{number}", number + 1
            used_codes.add(code)
        codes.append(code)
    return codes
