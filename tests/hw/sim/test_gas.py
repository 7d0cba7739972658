from itertools import islice

import numpy as np

from vedette_hw.signal import join_chunks
from vedette_hw.sim.gas import SIMULATOR, generate_labelled_chunks


def join_exposures(chunks, exposures=200):
    return join_chunks(islice(chunks, exposures))


def test_seed_determines_signal():
    one, again, other = (join_exposures(SIMULATOR.chunks(seed)).samples[:500] for seed in (1, 1, 2))
    assert np.array_equal(one, again)
    assert not np.array_equal(one, other)


def test_simulator_sends_ten_positive_channels_at_1_hz_without_label():
    signal = join_exposures(SIMULATOR.chunks(0))
    assert np.array_equal(
        signal.samples, join_exposures(generate_labelled_chunks(0)).samples[:, :10]
    )
    assert len(signal.spec.channels) == 10
    assert np.array_equal(signal.times_s, np.arange(len(signal)))
    assert signal.samples.min() > 0.8


def test_response_has_lag_and_interference():
    samples = join_exposures(generate_labelled_chunks(0)).samples
    sensor, concentration = samples[:, 1], samples[:, -1]
    correlation, lagged_correlation = (
        np.corrcoef(sensor, concentration)[0, 1],
        np.corrcoef(sensor[3:], concentration[:-3])[0, 1],
    )
    assert 0.5 < correlation < lagged_correlation < 0.97
