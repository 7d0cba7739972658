"""The static files and the JSON API. Starlette runs synchronous handlers on worker threads."""

import threading
from collections.abc import Iterable
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Annotated, Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from vedette_edge.events import Event, EventKind, is_periodic
from vedette_edge.plots import Plot
from vedette_edge.redaction import redact_credentials
from vedette_edge.signal_buffer import MAX_HISTORY_S
from vedette_edge.station.box import Box
from vedette_edge.station.health_text import format_rule_state, iter_alarm_messages
from vedette_edge.store.database.reader import EventFilter
from vedette_edge.web import metrics, plot_serialization, views
from vedette_edge.web.auth import AuthMiddleware
from vedette_edge.web.event_counters import EventCounters
from vedette_hw.errors import InputError, VedetteError

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_BYTES = 4096
PLOT_COLUMNS = 1000
THUMBNAIL_COLUMNS = 200


class _LiveQuery(msgspec.Struct):
    seconds: Annotated[float, msgspec.Meta(ge=1, le=MAX_HISTORY_S)] = 300.0


class _EventsQuery(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20
    kinds: Annotated[str, msgspec.Meta(max_length=200)] = ""
    sensor: str | None = None
    label: str | None = None
    until_s: float | None = None
    before_seq: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None


class _LabelRequest(msgspec.Struct):
    label: str


def create_application(box: Box, counters: EventCounters, token: str | None) -> ASGIApp:
    api = _Api(box, counters)
    routes = [
        Route("/", lambda _: FileResponse(STATIC_DIRECTORY / "index.html")),
        Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
        Route("/metrics", api.get_metrics),
        Route("/api/status", api.get_status),
        Route("/api/sensors/{name}/plots", api.get_live_plots),
        Route("/api/events", api.list_events),
        Route("/api/events/{id}/plots", api.get_event_plots),
        Route("/api/events/{id}/label", api.put_label, methods=["PUT"]),
    ]
    expected_errors = (VedetteError, msgspec.DecodeError, UnicodeError, ClientDisconnect)
    handlers = dict.fromkeys(expected_errors, _create_error_response)
    return AuthMiddleware(Starlette(routes=routes, exception_handlers=handlers), token)


class _Api:
    def __init__(self, box: Box, counters: EventCounters) -> None:
        self._box, self._counters = box, counters
        self._plot_lock = threading.Lock()  # limits plotting to one core for all clients

    def get_metrics(self, _: Request) -> Response:
        text = metrics.render_metrics(self._box, self._counters)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def get_status(self, _: Request) -> Response:
        """Async, because it costs less than a thread switch and each page polls it at 1 Hz."""
        box, counters = self._box, self._counters
        health = box.get_health()
        bundles = {sensor.name: views.get_active_bundle(sensor) for sensor in box.sensors}
        manifests = {name: bundle.manifest for name, bundle in bundles.items() if bundle}
        return _create_json_response(
            {
                "health": health.to_dict(),
                "alarm_messages": list(iter_alarm_messages(health)),
                "rule_state_texts": {
                    sensor_name: {
                        name: format_rule_state(rule) for name, rule in sensor.rules.items()
                    }
                    for sensor_name, sensor in health.sensors.items()
                },
                "last_update": counters.last_update or self._stored_update,
                "last_alarm": counters.last_alarm,
                "revision": counters.revision,
                "plugin_kinds": counters.list_plugin_kinds(),
                "ongoing": [event["id"] for sensor in box.sensors for event in sensor.open_events],
                "readings": counters.get_last_readings(),
                "labels": {name: manifest.labels for name, manifest in manifests.items()},
                "units": {name: manifest.targets for name, manifest in manifests.items()},
            }
        )

    def get_live_plots(self, request: Request) -> Response:
        seconds = _parse_query(request, _LiveQuery).seconds
        for sensor in self._box.sensors:
            if sensor.name == request.path_params["name"]:
                with self._plot_lock:
                    plots = views.create_live_plots(self._box, sensor, seconds)
                    return _create_plot_response(plots, PLOT_COLUMNS)
        raise HTTPException(404, "This box has no such sensor.")

    def list_events(self, request: Request) -> Response:
        """Return one page, newest first. The response's `before_seq` requests the next page."""
        query = _parse_query(request, _EventsQuery)
        event_filter = EventFilter(
            kinds=query.kinds.split(",") if query.kinds else (),
            exclude_readings=True,
            sensor=query.sensor,
            label=query.label,
            until_s=query.until_s,
            before_seq=query.before_seq,
        )
        entries = self._box.reader.get_newest_events(event_filter, query.count + 1)
        events = [event for _, event in entries[: query.count]]
        if query.before_seq is None:
            ids = {event["id"] for event in events}
            unstored = filter(event_filter.matches_event, self._get_unstored_events())
            newer = takewhile(lambda event: event["id"] not in ids, unstored)
            open_events = filter(event_filter.matches_event, self._get_open_events())
            events = [*(event for event in open_events if event["id"] not in ids), *newer, *events]
        before_seq = entries[-2][0] if len(entries) > query.count else None
        return _create_json_response({"events": events, "before_seq": before_seq})

    def get_event_plots(self, request: Request) -> Response:
        event = self._find_event(request.path_params["id"])
        with self._plot_lock:
            plots = views.create_event_plots(self._box, event)
            if "small" in request.query_params:
                return _create_plot_response(islice(plots, 1), THUMBNAIL_COLUMNS)
            return _create_plot_response(plots, PLOT_COLUMNS)

    async def put_label(self, request: Request) -> Response:
        body = b""
        async for part in request.stream():
            if len(body := body + part) > MAX_BODY_BYTES:
                message = f"The request body exceeds {MAX_BODY_BYTES} bytes."
                raise HTTPException(413, message, {"connection": "close"})
        try:
            label = msgspec.json.decode(body, type=_LabelRequest).label
        except RecursionError as error:
            raise InputError('Send {"label": "..."} and nothing else.') from error
        return await run_in_threadpool(self._set_label, request.path_params["id"], label)

    def _set_label(self, event_id: str, label: str) -> Response:
        self._box.reader.set_label(self._find_event(event_id)["id"], label)
        self._counters.increment_revision()
        return _create_json_response(self._find_event(event_id))

    def _find_event(self, event_id: str) -> Event:
        for event in [
            *self._get_open_events(),
            self._box.reader.find_event(event_id),
            *self._get_unstored_events(),
        ]:
            if event and event["id"] == event_id:
                return event
        raise HTTPException(404, "There is no such event; the quota may have evicted it.")

    def _get_open_events(self) -> list[Event]:
        """Return them newest first. The store has their labels, but its copy lags by seconds."""
        events = [event for sensor in self._box.sensors for event in views.get_open_events(sensor)]
        if not events:
            return []
        stored = {event["id"]: event for event in self._box.reader.get_open_events(EventFilter())}
        events = [{**stored.get(event["id"], {}), **event} for event in events]
        return sorted(events, key=lambda event: event["time"], reverse=True)

    def _get_unstored_events(self) -> list[Event]:
        """While the disk is full, the newest events are in memory only."""
        events = self._box.get_recent_events() if self._box.store.is_failing else []
        return [event for event in reversed(events) if not is_periodic(event)]

    @cached_property
    def _stored_update(self) -> Event | None:
        return self._box.reader.get_last_event(EventFilter(kinds=[EventKind.UPDATE]))


def _parse_query[Query](request: Request, query_type: type[Query]) -> Query:
    return msgspec.convert(dict(request.query_params), query_type, strict=False)


def _create_plot_response(plots: Iterable[Plot], columns: int) -> Response:
    return Response(plot_serialization.encode_plots(plots, columns), media_type="application/json")


def _create_json_response(value: Any) -> Response:
    if b"://" in (text := msgspec.json.encode(value)):
        text = msgspec.json.encode(redact_credentials(value))
    return Response(text, media_type="application/json")


def _create_error_response(_: Request, error: Exception) -> Response:
    is_server_error = isinstance(error, VedetteError) and not isinstance(error, InputError)
    return PlainTextResponse(str(error), 503 if is_server_error else 400)
