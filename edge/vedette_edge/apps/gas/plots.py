"""The web page's gas plots: each concentration with its limits, then the raw channels."""

from collections.abc import Iterator

import numpy as np

from vedette_edge.apps.gas.alarms.limits import resolve_alarm_limits
from vedette_edge.events import EventKind, parse_iso_time
from vedette_edge.plots import Lines, Plot, View, create_raw_plots, get_event_span


def plots(view: View) -> Iterator[Plot]:
    readings = [event for event in view.events if event["kind"] == EventKind.READING]
    times_s = np.array([parse_iso_time(reading["time"]) for reading in readings])
    units = view.manifest.targets if view.manifest else {}
    limits = resolve_alarm_limits(view.manifest, view.options).by_target if view.manifest else {}
    alarm_target = view.event and view.event.get("target")
    targets = readings[-1]["values"] if readings else ()
    for target in sorted(targets, key=lambda name: name != alarm_target):
        yield Lines(
            target,
            times_s,
            {target: np.array([reading["values"].get(target) for reading in readings], float)},
            units.get(target),
            limits=limits[target].levels if target in limits else {},
            spans=[get_event_span(view.event, times_s[-1])] if view.event else [],
        )
    yield from create_raw_plots(view)
