"""Build the `View` of a live sensor or of one event, and pass it to the application."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from vedette_edge.application import Application
from vedette_edge.bundle import Bundle
from vedette_edge.events import Event, format_iso_time, parse_iso_time
from vedette_edge.manifest import MismatchError
from vedette_edge.plots import Plot, View, create_raw_plots
from vedette_edge.signal_buffer import MAX_HISTORY_S
from vedette_edge.station.box import Box
from vedette_edge.station.sensor import Sensor
from vedette_edge.store.clips import get_clip_path, load_clip
from vedette_edge.store.database.reader import EventFilter
from vedette_edge.store.sensor_storage import CLIP_LEAD_S, CLIP_TAIL_S
from vedette_hw.signal import Chunk
from vedette_hw.util.plugins import list_plugins, load_plugin

CONTEXT_S = 600.0  # of events before the plotted one, since an alarm on an average builds slowly
MAX_CONTEXT_EVENTS = 20_000


def get_active_bundle(sensor: Sensor) -> Bundle | None:
    """Before the first sample, return the bundle that is going to run."""
    if pipeline := sensor.pipeline:
        return pipeline.bundle
    return None if sensor.signal_buffer.latest else sensor.models.preferred


def get_open_events(sensor: Sensor) -> list[Event]:
    return [{**event, "ongoing": True} for event in sensor.open_events]


def create_live_plots(box: Box, sensor: Sensor, seconds: float) -> Iterator[Plot]:
    signal = sensor.signal_buffer.get_last(seconds)
    events = [event for event in box.get_recent_events() if event["sensor"] == sensor.name]
    if signal:
        since = format_iso_time(float(signal.times_s[-1]) - seconds)
        events = [event for event in events if (event.get("end") or event["time"]) >= since]
    return _create_plots(
        sensor, get_active_bundle(sensor), View(signal, events + get_open_events(sensor))
    )


def create_event_plots(box: Box, event: Event) -> Iterator[Plot]:
    sensor = next((sensor for sensor in box.sensors if sensor.name == event["sensor"]), None)
    start_s = parse_iso_time(event["time"])
    end_s = parse_iso_time(event.get("end") or event["time"])
    signal = load_clip(get_clip_path(box.data.clips, event["id"]))
    if sensor and event.get("ongoing"):
        signal = sensor.signal_buffer.get_range(start_s - CLIP_LEAD_S)
        end_s = float(signal.times_s[-1]) if signal else end_s
    elif sensor:
        signal = _extend_clip(signal, sensor, start_s - CLIP_LEAD_S, end_s + CLIP_TAIL_S)
    since_s = max(start_s - CONTEXT_S, end_s - MAX_HISTORY_S)
    event_filter = EventFilter(sensor=event["sensor"], since_s=since_s, until_s=end_s + CLIP_TAIL_S)
    events = list(islice(box.reader.iter_events(event_filter), MAX_CONTEXT_EVENTS))
    bundle = get_active_bundle(sensor) if sensor else None
    if bundle and signal:
        try:
            bundle.manifest.select(signal.spec)
        except MismatchError:  # the signal was recorded from another type of sensor
            bundle = None
    return _create_plots(sensor, bundle, View(signal, events, event))


def render_event_picture(box: Box, event: Event) -> bytes | None:
    """Return the event's first plot that contains data, as a PNG."""
    from vedette_edge.web.plot_rendering import render_plot  # imports Pillow

    return next(filter(None, map(render_plot, create_event_plots(box, event))), None)


def _extend_clip(clip: Chunk | None, sensor: Sensor, start_s: float, end_s: float) -> Chunk | None:
    """A clip ends when its event is published. Later samples may still be in the signal buffer."""
    if clip and clip.records:
        return clip
    buffered = sensor.signal_buffer.get_range(start_s, end_s)
    covers_clip = buffered and (clip is None or buffered.times_s[0] <= clip.times_s[0])
    return buffered if covers_clip else clip


def _create_plots(sensor: Sensor | None, bundle: Bundle | None, view: View) -> Iterator[Plot]:
    name = bundle.manifest.application if bundle else view.signal and view.signal.spec.application
    if not name or name not in list_plugins("application"):
        return create_raw_plots(view)
    application: Application = load_plugin("application", name)
    options = sensor.options.get(name, {}) if sensor else {}
    view = replace(view, manifest=bundle.manifest if bundle else None, options=options)
    return iter(application.plots(view))
