"""The fuzz targets: every protocol and reader, and the other files that users supply.

A target takes arbitrary bytes. `InputError` is the only exception that it may raise.
"""

import io
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import numpy as np

from fuzz import record_seeds, seeds
from vedette_converters.infrasound.catalogue import is_catalogue, read_catalogue
from vedette_edge.bundle.archive import unpack_bundle
from vedette_edge.config import load_config
from vedette_hw.errors import InputError
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.files.recording import read_labels, text_columns
from vedette_hw.protocols import decode_capture
from vedette_hw.signal import Chunk
from vedette_hw.source import SourceOptions
from vedette_hw.sources.modbus.register_map import build_requests, read_register_map
from vedette_hw.sources.network.datacast import Sequencer, parse_datagram
from vedette_hw.sources.network.packet_stream import PacketStream
from vedette_hw.thz.teraflash import FrameDecoder
from vedette_hw.thz.text.parser import parse_text_shots
from vedette_hw.util.plugins import list_plugins, load_plugin


@dataclass(frozen=True)
class Target:
    process_input: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    public_patterns: tuple[str, ...] = ()  # of shared recordings, whose heads are seeds too

    def run(self, data):
        with suppress(InputError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.process_input(data)


@cache
def _get_scratch_directory():
    return tempfile.TemporaryDirectory()


def _save_input(data, name="input"):
    path = Path(_get_scratch_directory().name, name)
    path.write_bytes(data)
    return path


def _check_items(items):
    for item in items:
        if isinstance(item, Chunk):
            assert item.samples.shape == (len(item), len(item.spec.channels))
            assert not np.isinf(item.samples).any()
            assert np.isfinite(item.times_s).all()
            assert 0 < item.spec.rate_hz < np.inf
            assert np.isfinite(
                [position for position in item.spec.positions_m or () if position]
            ).all()


def _decode_rows(name, pieces):
    decoder = load_plugin("protocol", name).decoder()
    blocks = [block for piece in pieces for block in decoder.feed(piece)] + decoder.finish()
    return [row.tobytes() for block in blocks for row in np.nan_to_num(block.values) + 0.0]


def fuzz_decoder(name, data):
    middle = len(data) // 2
    assert _decode_rows(name, [data]) == _decode_rows(name, [data[:middle], data[middle:]])
    with suppress(InputError):
        _check_items(decode_capture(_save_input(data), SourceOptions(name)))
    _check_items(decode_capture(_save_input(data), SourceOptions(name, rate_hz=10.0)))


def fuzz_datacast(data):
    sequencer, stream = Sequencer(None), PacketStream("udp", None)
    ordered = [
        datagram
        for parsed in filter(None, map(parse_datagram, data.split(b"\n")))
        for datagram in sequencer.add(parsed)
    ]
    for datagram in ordered + sequencer.release_datagrams():
        stream.add(datagram.channel, datagram.start_s, sequencer.rate_hz, datagram.counts)
    _check_items(stream.close())


def _read_and_check(path, **options):
    for _, items in read_recordings([str(path)], SourceOptions(**options)):
        _check_items(items)


def fuzz_recording(data, **options):
    path = _save_input(data)
    with suppress(InputError):
        _read_and_check(path, **options)
    _read_and_check(path, rate_hz=10.0, **options)


def fuzz_labelled_recording(data):
    fuzz_recording(data)
    path, options = _save_input(data), SourceOptions(rate_hz=10.0)
    for column in text_columns(path, options)[:2]:
        read_labels(path, column, options)


@cache
def _save_mseed(name):
    return _save_input(seeds.make_mseed_and_sidecar()[0], name)


def fuzz_sidecar(data):
    _save_input(data, "with_sidecar.json")
    _read_and_check(_save_mseed("with_sidecar"))


def fuzz_bosch_labels(data):
    _save_input(data, "run.bmelabelinfo")
    read_labels(_save_input(seeds.make_bosch_file(), "run.bmerawdata"), "label")


def fuzz_geometry(data):
    _read_and_check(_save_mseed("with_geometry"), geometry=_save_input(data))


def fuzz_config(data):
    load_config(_save_input(data), {})


def fuzz_modbus(data):
    """Parse a register map from a config, then decode arbitrary words as responses."""
    table = load_config(_save_input(data), {}).sensors[0].modbus
    for request in build_requests(read_register_map(table)):
        words = np.resize(np.frombuffer(data[-8:], np.uint16), request.end - request.start)
        assert not np.isinf(list(request.decode_values(words.tolist()).values())).any()


def fuzz_catalogue(data):
    if is_catalogue(path := _save_input(data)):
        for entry in read_catalogue(path, 0.0):
            assert -np.inf < entry.start_s <= entry.end_s < np.inf


def fuzz_teraflash(data):
    for frame in FrameDecoder().feed(data):
        _check_items(
            [shot.to_chunk(0.0) for shot in parse_text_shots(frame.decode("latin-1"), "teraflash")]
        )


def fuzz_records(data, **options):
    _read_and_check(_save_input(data), **options)


def fuzz_picture_profile(data):
    path = _save_input(record_seeds.make_pictures()[0], "picture")
    _read_and_check(path, tables={"radar": {"profile_file": _save_input(data)}})


@cache
def _read_builtin_bundle():
    return files("vedette_edge.apps.infrasound").joinpath("builtin.bundle").read_bytes()


@cache
def _read_bundle_members():
    """The manifest, and a spec and an array of a known answer."""
    with zipfile.ZipFile(io.BytesIO(_read_builtin_bundle())) as archive:
        names = [name for name in archive.namelist() if "answers" not in name or "/0/" in name]
        return {name: archive.read(name) for name in names}


def fuzz_bundle_member(name, data):
    """Repack the bundle, since mutating a zip file only fails its checksum."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for member, content in {**_read_bundle_members(), name: data}.items():
            archive.writestr(member, content)
    unpack_bundle(packed.getvalue())


def _make_member_target(name):
    return Target(partial(fuzz_bundle_member, name), lambda: [_read_bundle_members()[name]])


TARGETS = {
    **{
        f"protocol-{name}": Target(
            partial(fuzz_decoder, name), partial(seeds.make_protocol_streams, name)
        )
        for name in list_plugins("protocol")
    },
    "protocol-modbus": Target(fuzz_modbus, lambda: [seeds.MODBUS]),
    "datacast": Target(fuzz_datacast, lambda: [seeds.DATACAST]),
    "reader-bosch": Target(fuzz_labelled_recording, lambda: [seeds.make_bosch_file()]),
    "reader-csv": Target(fuzz_labelled_recording, seeds.make_tables, ("gas/beef/*.csv",)),
    "reader-features": Target(fuzz_recording, lambda: seeds.FEATURES),
    "reader-gem": Target(
        fuzz_recording, lambda: [seeds.GEM_LOG], ("infrasound/wire_samples/*.059",)
    ),
    "reader-mseed": Target(fuzz_recording, seeds.make_mseed_files, ("infrasound/*/*.mseed",)),
    "reader-pen3": Target(
        fuzz_labelled_recording, lambda: [seeds.PEN3], ("gas/pen3_fruit/**/*.nos",)
    ),
    "reader-sac": Target(fuzz_recording, seeds.make_sac_files, ("infrasound/*/*.SAC",)),
    "reader-wav": Target(fuzz_recording, seeds.make_wav_files),
    "reader-thz": Target(
        partial(fuzz_records, application="thz"),
        record_seeds.make_thz_texts,
        ("thz/catx*/*/*.dat",),
    ),
    "reader-dotthz": Target(fuzz_records, lambda: [record_seeds.make_dotthz_file()]),
    "reader-radar": Target(
        fuzz_records, lambda: [record_seeds.make_odim_file()], ("radar/quirks/*",)
    ),
    "reader-radar_picture": Target(
        partial(fuzz_records, tables={"radar": {"picture": record_seeds.PROFILE}}),
        record_seeds.make_pictures,
        ("radar/images/*",),
    ),
    "teraflash": Target(fuzz_teraflash, lambda: [record_seeds.make_teraflash_frames()]),
    "picture-profile": Target(fuzz_picture_profile, lambda: [record_seeds.make_picture_profile()]),
    "mseed-sidecar": Target(fuzz_sidecar, lambda: seeds.make_mseed_and_sidecar()[1:]),
    "bosch-labels": Target(fuzz_bosch_labels, lambda: [seeds.BOSCH_LABELS]),
    "geometry": Target(fuzz_geometry, lambda: seeds.GEOMETRY),
    "stationxml": Target(fuzz_geometry, lambda: [seeds.STATIONXML], ("infrasound/*/*.xml",)),
    "catalogue": Target(fuzz_catalogue, lambda: seeds.CATALOGUES),
    "config": Target(fuzz_config, lambda: [seeds.CONFIG]),
    "bundle": Target(unpack_bundle, lambda: [_read_builtin_bundle()]),
    "bundle-manifest": _make_member_target("manifest.json"),
    "bundle-spec": _make_member_target("answers/0/spec.json"),
    "bundle-array": _make_member_target("answers/0/scores/classifier.npy"),
}
