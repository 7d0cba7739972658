"""Find the rules that a sensor can never meet, without opening its source or writing a file."""

from dataclasses import replace

import numpy as np

from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.config import SensorConfig
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.models.validation import create_isolated_site
from vedette_edge.pipeline import Pipeline, list_unsatisfiable_reasons
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.errors import InputError
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.protocols.columns import resolve_columns
from vedette_hw.protocols.wire import POLLED_PROTOCOLS, load_wire_protocol
from vedette_hw.signal import Chunk, SignalSpec, counted_chunk
from vedette_hw.sources import parse_device

_PROBE_ROWS = 20  # enough for any decoder to confirm its format


def find_unsatisfiable_rules(sensor: SensorConfig, data: DataDir) -> list[str]:
    """Return a sentence for each rule that cannot be met, or for options that cannot be used.

    The signal is taken from the configured protocol, else from the last stored input, else from the
    channels that the model names. The result is empty if none of them is known.
    """
    try:
        state, bundle = SensorState(data, sensor.name), _load_selected_bundle(sensor, data)
        chunk = _create_protocol_chunk(sensor) or state.load_last_input()
        if chunk:
            applied = ChannelMetadata(sensor.to_source_options()).apply_to(chunk)
            spec = applied.spec if isinstance(applied, Chunk) else None
        else:
            spec = _create_expected_spec(bundle) if bundle else None
        if spec is None:
            return []

        def build_pipeline(selected: Bundle) -> Pipeline:
            site = create_isolated_site(selected, sensor.options, {}, None)
            return Pipeline(selected, spec, site=site)

        pipeline = ModelSelector.from_bundle(bundle).create_pipeline(spec, build_pipeline)
    except InputError as error:
        return [str(error)]
    return list_unsatisfiable_reasons(pipeline.get_rules()) if pipeline else []


def _load_selected_bundle(sensor: SensorConfig, data: DataDir) -> Bundle | None:
    slot = ModelSlot(data.root, sensor.name)
    if sensor.model and not slot.read_state().active.is_update:
        return load_bundle(sensor.model)
    return slot.load_active_bundle()


def _create_protocol_chunk(sensor: SensorConfig) -> Chunk | None:
    """Return a chunk like those of a single device, if its protocol fixes their spec."""
    addresses = list(map(parse_device, sensor.device))
    name = (addresses[0].protocol if addresses else None) or sensor.protocol
    if len(addresses) > 1 or name is None or name.lower() in POLLED_PROTOCOLS:
        return None
    protocol = load_wire_protocol(name)
    if not (protocol.application and protocol.nominal_rate_hz):
        return None
    rate_hz = sensor.rate or protocol.nominal_rate_hz
    spec = SignalSpec(("probe",), rate_hz, protocol.unit, protocol.application)
    probe = counted_chunk(spec, np.zeros((_PROBE_ROWS, 1)))
    # Only the decoder knows the names of its channels.
    blocks = protocol.decoder().feed(protocol.greeting(spec) + protocol.encode(probe))
    channels = resolve_columns(blocks[0], sensor.channels).channels if blocks else ()
    if len(channels) != 1:
        return None
    scales = (protocol.counts_per_pa,) if protocol.counts_per_pa else None
    return replace(probe, spec=replace(spec, channels=channels, counts_per_pa=scales))


def _create_expected_spec(bundle: Bundle) -> SignalSpec | None:
    expected = bundle.manifest.input
    if not expected.channels:
        return None
    return SignalSpec(
        expected.channels,
        (expected.min_rate_hz + expected.max_rate_hz) / 2,
        expected.units[0] if expected.units else None,
        bundle.manifest.application,
        independent_rows=expected.independent_rows,
    )
