"""The live view: events scroll above a panel that is redrawn in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from vedette_edge.events import Event, EventKind, EventListener, is_periodic
from vedette_edge.health import BoxHealth, SensorHealth, Status
from vedette_edge.redaction import redact_credentials
from vedette_edge.rules import RuleState
from vedette_edge.sinks.stdio import QueuedStream
from vedette_edge.sinks.stdout import format_event, format_fields, sanitize_text
from vedette_edge.station.box import Box
from vedette_edge.station.health_text import format_rule, format_status, is_alarm_active
from vedette_edge.station.periodic import run_periodic_task
from vedette_edge.station.sensor import Sensor

REDRAW_INTERVAL_S = 0.5
_STYLES = {
    EventKind.ALARM: "bold red",
    EventKind.FAULT: "yellow",
    EventKind.GAP: "yellow",
    EventKind.RECOVERY: "green",
}
_STATUS_COLOURS = {Status.OK: "green", Status.DEGRADED: "yellow", Status.DOWN: "red"}


@contextmanager
def run_live_view(box: Box, stdout: QueuedStream) -> Iterator[EventListener]:
    """Draw on `sys.stdout`, which writes to `stdout`. Yield the listener that prints events."""
    readings: dict[str, Event] = {}

    def render_panels() -> Group:
        health = box.get_health()
        return Group(*(_render_panel(health, s, readings.get(s.name)) for s in box.sensors))

    def redraw_panels() -> None:
        if stdout.blocked_s < REDRAW_INTERVAL_S:  # frames must not pile up after Ctrl-S
            live.refresh()

    def print_events(events: list[Event]) -> None:
        for event in events:
            if is_periodic(event):
                readings[event["sensor"]] = event
            else:
                prefix = f"{event['sensor']}  " if len(box.sensors) > 1 else ""
                style = _STYLES.get(event["kind"], "")
                live.console.print(Text(prefix + format_event(event), style))

    with (
        Live(get_renderable=render_panels, auto_refresh=False) as live,
        run_periodic_task(box.service_monitor, "terminal", redraw_panels, REDRAW_INTERVAL_S),
    ):
        yield print_events


def _render_panel(box_health: BoxHealth, sensor: Sensor, reading: Event | None) -> Panel:
    health, chunk = box_health.sensors[sensor.name], sensor.signal_buffer.latest
    colour = _STATUS_COLOURS[box_health.status or Status.DOWN]
    source = [health.device, health.protocol, health.baud and f"{health.baud} baud", health.state]
    rates = [
        chunk and f"{chunk.spec.rate_hz:.4g} Hz",
        health.measured_rate_hz and f"{health.measured_rate_hz:.4g} Hz measured",
        f"{health.samples:,} samples",
        f"{health.rejects:,} rejected",
    ]
    no_model = "none yet" if not chunk else "none needed" if sensor.pipeline else "recording"
    rows = {
        "source": ", ".join(str(part) for part in source if part),
        "rate": ", ".join(str(part) for part in rates if part),
        "model": health.model or no_model,
    }
    if chunk:
        values = dict(zip(chunk.spec.channels, chunk.samples[-1].tolist(), strict=True))
        rows["latest"] = f"{format_fields(values)} {chunk.spec.unit or ''}"
    if reading:
        rows["result"] = format_event(reading)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    styled_rows = [
        ("status", format_status(box_health), f"bold {colour}"),
        *_list_rule_rows(health),
        *((name, text, "") for name, text in rows.items()),
    ]
    for name, text, style in styled_rows:
        grid.add_row(name, Text(sanitize_text(redact_credentials(text)), style))
    return Panel(
        grid,
        title=Text(f"{box_health.box} / {sensor.name}"),
        title_align="left",
        subtitle="Ctrl-C stops",
        subtitle_align="right",
        border_style="red" if any(map(is_alarm_active, health.rules.values())) else colour,
    )


def _list_rule_rows(health: SensorHealth) -> Iterator[tuple[str, str, str]]:
    for name, rule in health.rules.items():
        if is_alarm_active(rule):
            yield "alarm", format_rule(name, rule), "bold red"
        else:
            yield "rule", format_rule(name, rule), "" if rule.state is RuleState.OK else "yellow"
