"""From class directories or a catalogue to examples and splits."""

from dataclasses import replace

import numpy as np
import obspy
import pytest

from infrasound_dataset import simulate_scene
from vedette_converters.infrasound.catalogue import is_catalogue, read_catalogue
from vedette_converters.infrasound.clips import Clip, read_clips
from vedette_converters.infrasound.examples import Example, create_example, examples_of
from vedette_converters.infrasound.split import split_examples
from vedette_edge.bundle import load_bundle
from vedette_hw.errors import InputError
from vedette_hw.files.archive.discovery import list_labelled_files
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.source import SourceOptions
from vedette_training.infrasound import scenes
from vedette_training.infrasound.evaluate import score_clips

NOON_S = 1711886400.0  # 2024-03-31 12:00 UTC


def simulate_blast(start_s=0, stop_s=100):
    return scenes.slice_seconds(
        simulate_scene(np.random.default_rng(0), sources.simulate_near_blast), start_s, stop_s
    )


@pytest.mark.parametrize(("start_s", "stop_s"), [(0, 100), (38, 100), (40.5, 46), (10, 43)])
def test_blast_is_extracted_wherever_clip_starts_and_ends(start_s, stop_s):
    clip = Clip("explosion", "a", [simulate_blast(start_s, stop_s)])
    example = create_example(clip)
    assert example.is_detected == (start_s == 0)
    assert example.arrivals[0].peak_s == pytest.approx(41, abs=0.5)
    assert score_clips(load_bundle("infrasound"), [clip])["accuracy_percent"] == 100


def test_steady_storm_is_classified_but_counted_as_undetected():
    rng = np.random.default_rng(0)
    storm = scenes.add_storm(rng, scenes.simulate_background(rng), 10)
    scores = score_clips(load_bundle("infrasound"), [Clip("storm", "a", [storm])])
    assert scores["confusion"] == {"storm": {"storm": 1}}
    assert (scores["undetected"], scores["live_accuracy_percent"]) == ({"storm": 1}, 0)


def test_array_clip_gives_beam_and_every_live_channel():
    one = simulate_blast()
    positions_m = ((0, 0), (50, 0), (0, 50), (50, 50))
    spec = SignalSpec(tuple("abcd"), one.spec.rate_hz, positions_m=positions_m)
    lag = round(50 / 340 * spec.rate_hz)
    samples = np.hstack([one.samples, np.roll(one.samples, lag), one.samples, one.samples * np.nan])
    samples += np.random.default_rng(0).normal(0, 0.02, samples.shape)
    clip = Clip("explosion", "a", [counted_chunk(spec, samples[lag:])])
    is_beam = [bool(arrival.coherent_hz) for arrival in create_example(clip).arrivals]
    assert is_beam == [True, False, False, False]


def test_flat_clip_is_skipped():
    assert (
        create_example(
            Clip("noise", "a", [replace(simulate_blast(), samples=0 * simulate_blast().samples)])
        )
        is None
    )


def test_documents_and_hidden_files_are_skipped(tmp_path):
    (tmp_path / "Noise").mkdir()
    for name in ("a.wav", ".DS_Store", "README.txt", "station.xml"):
        (tmp_path / "Noise" / name).touch()
    assert list_labelled_files([tmp_path, tmp_path]) == [("noise", tmp_path / "Noise" / "a.wav")]


@pytest.mark.parametrize(
    ("starts_s", "unit", "group_s"),
    [
        (NOON_S + 86400 * (np.arange(32) // 4) + 200 * np.arange(32), "day", 86400),
        (NOON_S + 200 * (np.arange(32) // 4), "stretch of time", 200),
        (np.full(32, NOON_S), "clip", None),
        (np.zeros(32), "clip", None),
    ],
)
def test_a_split_keeps_days_or_overlapping_clips_together(starts_s, unit, group_s):
    examples = [Example("ab"[n % 2], [], None, True, (s, s + 100)) for n, s in enumerate(starts_s)]
    split = split_examples(examples, "ab", seed=0)
    assert split.unit == unit
    assert (len(split.training), len(split.validation)) == (24, 8)
    assert {example.label for example in split.validation} == {"a", "b"}
    if group_s:
        one, other = (
            {example.span_s[0] // group_s for example in subset}
            for subset in (split.training, split.validation)
        )
        assert not one & other


def test_catalogue_clips_span_files_and_unlisted_time_is_noise(tmp_path):
    rng = np.random.default_rng(0)
    pressure = rng.normal(size=20 * 1800)
    for onset_s, source in (
        (300, sources.simulate_near_blast),
        (898, sources.simulate_thunder),
        (1500, sources.simulate_gust),
    ):
        pressure[20 * (onset_s - 1) :][:1200] += 100 * source(rng, 20)
    for half in (0, 1):
        header = {"sampling_rate": 20, "starttime": NOON_S + 900 * half, "channel": "BDF"}
        obspy.Trace(np.split(pressure, 2)[half], header).write(tmp_path / f"{half}.mseed")
    rows = ("2024-03-31T12:05:03Z,Blast", "2024-03-31T12:14:58Z,thunder", "2025-01-01T00:00Z,blast")
    (tmp_path / "events.csv").write_text("\n".join(["time,label", *rows]))
    examples = examples_of(read_clips([tmp_path], SourceOptions()))
    detected = [
        (example.label, example.arrivals[0].onset_s - NOON_S)
        for example in examples
        if example.is_detected
    ]
    expected = (("blast", 300), ("thunder", 898), ("noise", 1500))
    assert detected[:3] == [(label, pytest.approx(onset_s, abs=5)) for label, onset_s in expected]
    assert {example.label for example in examples[2:]} == {"noise"}


@pytest.mark.parametrize(
    "text",
    [
        "time,end,label\n2024-03-31T12:00:00Z,2024-03-31T12:00:20Z,blast\n",
        "\ufeffMy shots\r\n\r\nClass;Date;Time (UTC)\r\n;;\r\nBlast;31.03.2024;12:00:00\r\n",
        'Start\tType\tNote\n3/31/2024 2:00 PM +02:00\tblast\t"two\nlines"\n',
        "offset_s,duration_s,label\n100,20,blast\n200,20,\n",
        "time,end,label,user_label\n2024-03-31 12:00,12:00:20,noise,blast\n1711886400,,storm,\n",
    ],
)
def test_catalogue_is_read_in_common_csv_dialects(tmp_path, text):
    (tmp_path / "c.csv").write_bytes(text.encode())
    (entry,) = read_catalogue(tmp_path / "c.csv", NOON_S - 100)
    assert (entry.label, entry.start_s, entry.end_s) == ("blast", NOON_S, NOON_S + 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_catalogue_is_read_in_spreadsheet_encodings(tmp_path, encoding):
    path = tmp_path / "c.csv"
    path.write_text("offset_s,label\n100,Föhn\n", encoding)
    assert is_catalogue(path)
    assert [entry.label for entry in read_catalogue(path, 0)] == ["föhn"]


def test_catalogue_uses_one_decimal_separator(tmp_path):
    (tmp_path / "c.csv").write_text("offset_s;label\n100,5;a\n1.200;b\n")
    assert [entry.start_s for entry in read_catalogue(tmp_path / "c.csv", 0)] == [100.5, 1200]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("01/02/2024 12:00,,a", "day or the month first"),
        ("2024-03-31,,a", "line 2: '2024-03-31' is not a date with a time"),
        ("12:00:00,,a", "not a date with a time"),
        ("50,40,a", "ends before it starts"),
        ("50,60,", "no row with a label"),
        (",60,a", "line 2 has a label but no time"),
        ('"1,200",,a', "decimals or thousands"),
    ],
)
def test_ambiguous_or_invalid_catalogue_is_rejected(tmp_path, row, cause):
    (tmp_path / "c.csv").write_text(f"time,end,label\n{row}\n")
    with pytest.raises(InputError, match=cause):
        read_catalogue(tmp_path / "c.csv", 0)
