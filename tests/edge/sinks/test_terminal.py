import io

from rich.console import Console

from vedette_edge.events import EventFactory
from vedette_edge.health import BoxHealth, RuleHealth, SensorHealth, Status
from vedette_edge.models.selection import ModelSelector
from vedette_edge.rules import RuleState
from vedette_edge.sinks.terminal import _render_panel
from vedette_edge.station.sensor import Sensor

TIME = "2027-01-08T12:00:00.000Z"


def test_panel_shows_status_and_latched_alarm_while_source_is_running():
    rule = RuleHealth(state=RuleState.NO_DATA, since=TIME, latched=True, level="severe")
    health = BoxHealth(
        time=TIME,
        status=Status.DOWN,
        reason="[b]W1C\x1b is dead.",
        since=TIME,
        sensors={"nose": SensorHealth(state="running", rules={"co": rule})},
    )
    sensor = Sensor(EventFactory("hill", "nose"), ModelSelector(None, None), {}, None)
    panel, output = _render_panel(health, sensor, None), io.StringIO()
    Console(file=output, width=120).print(panel)
    assert "down since 2027-01-08 12:00:00Z: [b]W1C? is dead." in output.getvalue()
    assert "co: last severe, now unknown" in output.getvalue()
    assert panel.border_style == "red"
