"""The signal kernels compared with SciPy, NumPy and ObsPy. Every peer's result must match."""

from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from obspy.signal.trigger import recursive_sta_lta
from scipy import signal

from harness import Row, make_sizes, measure_calls
from vedette_edge import kernels

RANDOM = np.random.default_rng(0)
LENGTHS = make_sizes(200, 30_000, "samples")  # five minutes at 100 Hz


def measure_rows():
    for job in (
        measure_savgol,
        measure_zero_crossings,
        measure_features,
        measure_band_pass,
        measure_sta_lta,
    ):
        yield from job()


def assert_close(ours, theirs, tolerance=1e-8):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def select_fastest(ours, peers, tolerance=1e-8):
    for peer in peers:
        assert_close(ours.answer, peer.answer, tolerance)
    return min(peers, key=lambda cost: cost.seconds)


def measure_savgol():
    for window, order in ((5, 2), (11, 3), (51, 4)):
        for size in LENGTHS:
            x = RANDOM.normal(size=size.count)
            ours, scipy, convolve = measure_calls(
                partial(kernels.savgol, x, window, order),
                partial(signal.savgol_filter, x, window, order),
                # It is given its taps, and leaves out the edges.
                partial(np.convolve, x, signal.savgol_coeffs(window, order), "valid"),
            )
            assert_close(ours.answer, scipy.answer)
            assert_close(ours.answer[window // 2 : -(window // 2)], convolve.answer)
            yield Row(f"savgol, window {window}", "SciPy", ours, scipy, 10, size=size)
            yield Row(f"savgol, window {window}", "np.convolve", ours, convolve, size=size)


def count_crossings_with_cumsum(x, frame, hop):
    negative = x < 0
    prefix_counts = np.zeros(len(x), np.int32)
    np.cumsum(negative[1:] != negative[:-1], out=prefix_counts[1:])
    return (prefix_counts[frame - 1 :: hop] - prefix_counts[: len(x) - frame + 1 : hop]) / frame


def count_crossings_with_windows(x, frame, hop):
    negative = x < 0
    changes = (negative[1:] != negative[:-1]).view(np.uint8)
    return sliding_window_view(changes, frame - 1)[::hop].sum(axis=1, dtype=np.uint16) / frame


def measure_zero_crossings():
    functions = (
        kernels.zero_crossing_rate,
        count_crossings_with_cumsum,
        count_crossings_with_windows,
    )
    for frame, hop in ((100, 1), (100, 50), (150, 150)):
        for size in LENGTHS:
            x = RANDOM.normal(size=size.count)
            ours, *peers = measure_calls(
                *(partial(function, x, frame, hop) for function in functions)
            )
            feature = f"Zero crossings, frame {frame}, hop {hop}"
            yield Row(feature, "best NumPy", ours, select_fastest(ours, peers), size=size)


@lru_cache
def build_feature_tables(length, rate_hz):
    size, width = 1 << (length - 1).bit_length(), length // 20
    fraction = (np.arange(width) + 0.5) / width
    hz = np.fft.rfftfreq(size, 1 / rate_hz)[1:]
    return size, fraction**2 * (3 - 2 * fraction), hz[hz <= 5] ** 3


def compute_numpy_features(x, rate_hz):
    length = x.shape[-1]
    size, taper, hz_cubed = build_feature_tables(length, rate_hz)
    onset = round(min(5 * rate_hz, length // 2))
    dot = partial(np.einsum, "...i,...i->...")
    mean = x.mean(axis=-1)
    centred = x - mean[..., None]
    squares = centred * centred
    variance = squares.mean(axis=-1)
    skewness = dot(squares, centred) / length / variance**1.5
    early, late = dot(x[..., :onset], x[..., :onset]), dot(x[..., onset:], x[..., onset:])
    negative = x < 0
    changes = negative[..., 1:] != negative[..., :-1]
    crossings = np.count_nonzero(changes, axis=-1 if x.ndim == 2 else None)
    centred[..., : len(taper)] *= taper
    centred[..., -len(taper) :] *= taper[::-1]
    amplitude = np.abs(np.fft.rfft(centred, size)[..., 1 : len(hz_cubed) + 1])
    features = [
        np.maximum(x.max(axis=-1), -x.min(axis=-1)),
        mean,
        variance,
        np.sqrt((early + late) / length),
        skewness,
        crossings * rate_hz / (length - 1),
        late / early,
        np.cbrt(amplitude @ hz_cubed / amplitude.sum(axis=-1)),
    ]
    return np.array(features).T


def compute_numpy_features_in_blocks(x, rate_hz):
    """The same, with temporaries small enough to stay in the processor's cache."""
    step = 1 + 50_000 // x.shape[1]
    blocks = (x[start : start + step] for start in range(0, len(x), step))
    return np.concatenate([compute_numpy_features(block, rate_hz) for block in blocks])


def measure_features():
    for feature, batch in (("Eight features", ()), ("Eight features, 200 segments", (200,))):
        functions = (
            (compute_numpy_features, compute_numpy_features_in_blocks)
            if batch
            else (compute_numpy_features,)
        )
        for size, rate_hz in zip(make_sizes(200, 1500, "samples"), (20, 50, 100), strict=True):
            x = RANDOM.normal(size=(*batch, size.count))
            ours, *peers = measure_calls(
                *(
                    partial(function, x, rate_hz)
                    for function in (kernels.infrasound_features, *functions)
                )
            )
            yield Row(
                feature, "vectorised NumPy", ours, select_fastest(ours, peers, 1e-6), 5, size=size
            )


def measure_band_pass():
    for channels, order in ((1, 2), (3, 4), (6, 4)):
        for size in make_sizes(25, 30_000, "rows"):
            x = RANDOM.normal(size=(size.count, channels))
            sections = signal.butter(order, (0.5, 5), "bandpass", fs=100, output="sos")
            steady = np.multiply.outer(signal.sosfilt_zi(sections), x[0])
            push = partial(kernels.BandPass(0.5, 5, 100, order).push, x)
            first = push()
            ours, theirs = measure_calls(
                push, partial(signal.sosfilt, sections, x, axis=0, zi=steady)
            )
            assert_close(first, theirs.answer[0])
            feature = f"Band-pass, order {order}, {channels} channels"
            yield Row(feature, "SciPy sosfilt", ours, theirs, size=size)


def measure_sta_lta():
    for size in make_sizes(500, 100_000, "samples"):
        x, long = RANDOM.normal(size=size.count), min(3000, size.count // 25)
        ours, theirs = measure_calls(
            partial(kernels.StaLta(long // 10, long).push, x),
            partial(recursive_sta_lta, x, long // 10, long),
        )
        settled = 20 * long  # ObsPy's averages rise from zero
        assert_close(ours.answer[settled:], theirs.answer[settled:], 1e-6)
        yield Row("STA/LTA", "ObsPy", ours, theirs, size=size)
