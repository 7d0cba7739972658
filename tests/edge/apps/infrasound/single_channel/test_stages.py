import tracemalloc
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.apps.infrasound.settings import Stages, to_working_samples
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival, ArrivalFinder
from vedette_edge.apps.infrasound.single_channel.resampler import Resampler
from vedette_edge.apps.infrasound.single_channel.trigger import Span, SpanMerger
from vedette_hw.signal import SignalSpec, counted_chunk

RATES_HZ = [20, 40, 51.43, 100, 333.3, 1000]


def split_at_fractions(x, fractions):
    edges = sorted([0, len(x), *(int(len(x) * fraction) for fraction in fractions)])
    return [x[start:stop] for start, stop in pairwise(edges)]


@given(st.sampled_from(RATES_HZ), st.floats(0.1, 7), st.lists(st.floats(0, 1), max_size=8))
def test_resampler_preserves_phase_and_amplitude(rate_hz, tone_hz, fractions):
    resampler = Resampler(rate_hz, 100)
    tone = np.sin(2 * np.pi * tone_hz * np.arange(round(10 * rate_hz)) / rate_hz)
    out = np.concatenate(
        [*map(resampler.push, split_at_fractions(tone, fractions)), resampler.finish()]
    )
    assert abs(len(out) - 1000) <= 1
    expected = np.sin(2 * np.pi * tone_hz * np.arange(len(out)) / 100)
    np.testing.assert_allclose(out[50:-50], expected[50:-50], atol=0.01)


def test_resampler_does_not_alias():
    out = Resampler(1000, 100).push(np.sin(2 * np.pi * 97 * np.arange(10_000) / 1000))
    assert np.abs(out[50:]).max() < 1e-3


def find_reference_spans(ratios, stages):
    merge_samples, max_samples = map(to_working_samples, (stages.merge_s, stages.max_duration_s))
    spans = []
    for index in np.flatnonzero(ratios > stages.off_ratio):
        if (
            spans
            and index - spans[-1].end <= merge_samples
            and index - spans[-1].onset < max_samples
        ):
            spans[-1] = Span(spans[-1].onset, index)
        elif ratios[index] > stages.on_ratio:
            spans.append(Span(index, index))
    return spans


@given(
    st.lists(st.tuples(st.sampled_from([1, 2.5, 4]), st.integers(1, 1500)), min_size=1),
    st.lists(st.floats(0, 1), max_size=8),
)
def test_span_merger_matches_reference(levels, fractions):
    stages = Stages(max_duration_s=30)
    ratios = np.repeat(*zip(*levels, strict=True))
    merger = SpanMerger(stages)
    spans = [span for piece in split_at_fractions(ratios, fractions) for span in merger.push(piece)]
    assert spans + merger.finish() == find_reference_spans(ratios, stages)


def test_endless_event_is_closed_and_memory_is_bounded():
    spec, rng = SignalSpec(("p",), 100), np.random.default_rng(0)
    finder, lengths_s, allocated_bytes = ArrivalFinder(Stages(), spec), [], []
    for second in range(0, 3600, 10):
        if second == 600:
            tracemalloc.start()
        samples = rng.normal(size=(1000, 1))
        samples *= 2.0 ** (second / 10 - 4) if second > 40 else 1  # keeps the trigger on
        chunk = counted_chunk(spec, samples, first=100 * second)
        lengths_s += [
            item.end_s - item.onset_s for item in finder.push(chunk) if isinstance(item, Arrival)
        ]
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert 290 < max(lengths_s) <= 302
    assert max(allocated_bytes) < 2e6


@pytest.mark.parametrize(
    "settings", [{"off_ratio": 5}, {"high_hz": 30}, {"long_s": 1}, {"typo": 1}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(settings, Stages)
