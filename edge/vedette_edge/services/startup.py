"""Start the services that a config enables, and stop them in reverse order."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from vedette_edge.services.maintenance import run_maintenance
from vedette_edge.services.updates import run_update_service
from vedette_edge.services.watchdog import run_watchdog
from vedette_edge.sinks.command import run_alarm_command_sink, run_fault_command_sink
from vedette_edge.station.box import Box
from vedette_edge.web.server import run_web_server
from vedette_edge.web.views import render_event_picture


@contextmanager
def run_services(box: Box) -> Iterator[None]:
    """The MQTT, HTTP and notification libraries are imported only if they are configured."""
    config = box.config
    with ExitStack() as stack:
        stack.enter_context(run_maintenance(box))
        if config.mqtt:
            from vedette_edge.sinks.mqtt import run_mqtt_sink

            stack.enter_context(run_mqtt_sink(box))
        if config.webhooks:
            from vedette_edge.sinks.webhook import run_webhook_sinks

            stack.enter_context(run_webhook_sinks(box))
        if config.notifications:
            from vedette_edge.sinks.notification import run_notification_sinks

            stack.enter_context(run_notification_sinks(box, partial(render_event_picture, box)))
        if config.alarm_command:
            stack.enter_context(run_alarm_command_sink(box))
        if config.fault_command:
            stack.enter_context(run_fault_command_sink(box))
        stack.enter_context(run_update_service(box))
        if config.web.enabled:
            stack.enter_context(run_web_server(box))
        stack.enter_context(run_watchdog(box))
        yield
