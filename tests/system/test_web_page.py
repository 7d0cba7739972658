"""The web page of a running `edge-run`, tested in Chromium."""

import io
import json
import re
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from matplotlib.image import imsave
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from board import Board, generate_array_rows, generate_gas_rows
from broker import Broker
from support import BackgroundCommand, find_program, parse_events, run_cli
from vedette_edge.events import EventFactory, Finding
from vedette_edge.plots import Image, Lines
from vedette_edge.store.database.writer import EventStore
from vedette_edge.web import plot_serialization
from vedette_hw.sim.infrasound_array import SPEC as ARRAY_SPEC
from web_support import parse_logged_port, send_request

TOKEN = "a-token-of-some-length"
MARKUP = "<img src=x onerror=alert(1)>"
TIMEOUT_MS = 120_000
PHONE_VIEWPORT = {"width": 360, "height": 740}
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
GAS_SETTINGS = 'model = "gas"\nprotocol = "lines"\nrate = 1\n'
ARRAY_SETTINGS = (
    f'model = "infrasound"\nprotocol = "lines"\nrate = {ARRAY_SPEC.rate_hz}\n'
    + "".join(
        f"positions_m.{name} = {list(position)}\n"
        for name, position in zip(ARRAY_SPEC.channels, ARRAY_SPEC.positions_m, strict=True)
    )
)

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def run_demo(directory, app, settings="port = 0"):
    (directory / "box.toml").write_text(f'box = "hill"\ndata_dir = "data"\n[web]\n{settings}\n')
    with BackgroundCommand("edge-run", "--demo", app, "--config", directory / "box.toml") as box:
        box.port = box.wait_until(lambda: parse_logged_port(box.log))
        box.url, box.directory = f"http://127.0.0.1:{box.port}/", directory
        yield box


def list_classified_detections(box):
    return [event for event in box.get_events("detection") if event["label"] != "unknown"]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """An infrasound demo whose store holds a month of daily faults."""
    directory = tmp_path_factory.mktemp("box")
    (directory / "data").mkdir()
    store = EventStore(directory / "data" / "events.db")
    faults = [{"what": "stalled", "reason": f"{MARKUP} on day {day}."} for day in range(1, 31)]
    store.add_events(
        [
            EventFactory().create_event(Finding("fault", 86400.0 * i, f))
            for i, f in enumerate(faults)
        ]
    )
    store.close()
    with run_demo(directory, "infrasound") as box:
        box.detection = box.wait_until(lambda: list_classified_detections(box))[0]
        yield box
        box.stop()


@pytest.fixture(scope="module")
def browser():
    # Names under .test simulate other hosts, and resolve to loopback.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id="UTC") as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def locate_figure(page, title):
    return page.locator("#sensors figure", has_text=title)


def read_stored_label(box, event):
    stdout = run_cli("edge-ctl", "events", "--json", "--data-dir", box.directory / "data").stdout
    return {stored["id"]: stored.get("user_label") for stored in parse_events(stdout)}[event["id"]]


def test_live_view_updates_and_makes_no_external_requests(page, box):
    requested_urls, console_errors = [], []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("console", lambda entry: entry.type == "error" and console_errors.append(entry.text))
    page.goto(box.url)
    for title in ("Waveform", "Spectrogram"):
        canvas = locate_figure(page, title).locator("canvas").element_handle()
        before = canvas.evaluate("canvas => canvas.toDataURL()")
        box.wait_until(lambda c=canvas, old=before: c.evaluate("c => c.toDataURL()") != old)
    expect(page.locator("#latest .thumbnail canvas").first).to_be_visible()
    expect(page.locator("#status")).to_have_text("Health: ok")
    assert all(url.startswith(box.url) for url in requested_urls)
    assert not console_errors


def test_compass_ray_matches_back_azimuth(page, box):
    page.goto(f"{box.url}#events")
    page.locator(f'#list [data-id="{box.detection["id"]}"] .thumbnail').click()
    tip = page.locator("dialog .ray circle")
    east, north = float(tip.get_attribute("cx")), -float(tip.get_attribute("cy"))
    drawn_deg = np.degrees(np.arctan2(east, north)) % 360
    assert drawn_deg == pytest.approx(box.detection["back_azimuth_deg"])


def test_drag_freezes_and_zooms_plots_until_double_click(page, box):
    page.goto(box.url)
    area = locate_figure(page, "Waveform").locator(".u-over")
    area.drag_to(area, source_position={"x": 100, "y": 50}, target_position={"x": 300, "y": 50})
    canvas = locate_figure(page, "Spectrogram").locator("canvas")

    def capture_after_two_polls():
        for _ in range(2):
            page.wait_for_event("response", lambda response: "/sensors/" in response.url)
        return canvas.evaluate("canvas => canvas.toDataURL()")

    assert capture_after_two_polls() == capture_after_two_polls()
    area.dblclick()
    box.wait_until(lambda: capture_after_two_polls() != capture_after_two_polls())


def test_click_confirms_or_corrects_label(page, box):
    event = box.detection
    page.goto(f"{box.url}#events")
    card = page.locator(f'#list [data-id="{event["id"]}"]')
    card.get_by_text("Confirm").click()
    expect(card.locator("h3")).to_contain_text("confirmed")
    card.get_by_role("button", name="storm").click()
    expect(card.locator("h3")).to_contain_text(f"Stormwas {event['label']}")
    card.get_by_text("other…").click()
    card.get_by_label("Your label").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(card.locator("h3")).to_contain_text(MARKUP)
    assert read_stored_label(box, event) == MARKUP
    card.get_by_label("Show details").click()
    expect(page.locator("dialog figure", has_text="Spectrogram").locator("canvas")).to_be_visible()
    expect(page.locator("main img, dialog img")).to_have_count(0)


def test_event_list_filters_by_kind_and_day_and_paginates(page, box):
    page.goto(f"{box.url}#events")
    first = page.locator("#list .event").first
    page.get_by_label("Kind").select_option("Gaps and faults")
    expect(first).to_contain_text(f"{MARKUP} on day 30.")
    page.get_by_text("Older").click()
    expect(first).to_contain_text("on day 10.")
    expect(page.get_by_text("Older")).to_be_disabled()
    page.get_by_text("Newer").click()
    expect(first).to_contain_text("on day 30.")
    page.get_by_label("Up to").fill("1970-01-17")
    expect(first).to_contain_text("on day 17.")


def test_all_tabs_fit_phone_viewport(page, box):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    for tab, content in (("live", "canvas"), ("events", ".chip"), ("health", "dl")):
        page.goto(f"{box.url}#{tab}")
        expect(page.locator(f"#{tab} {content}").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    for name in ("Rate", "Rejects", "Gaps", "Free space", "Temperature", "Clock", "Last update"):
        expect(page.locator("dt").get_by_text(name, exact=True)).to_be_visible()
    expect(page.locator("#health")).to_contain_text(box.detection["model"])


def test_spectrum_and_image_plots_are_rendered(page, box):
    png, x = io.BytesIO(), np.linspace(0.2, 3, 50)
    imsave(png, np.eye(40), format="png")
    plots = [
        Lines("Match", x, {"shot": x, MARKUP: -x}, x_unit="THz"),
        Image("Sweep", png.getvalue()),
    ]
    page.route(
        "**/api/sensors/**",
        lambda route: route.fulfill(body=plot_serialization.encode_plots(plots, 100)),
    )
    page.goto(box.url)
    expect(locate_figure(page, "Match")).to_contain_text(MARKUP)
    expect(locate_figure(page, "Sweep").locator("img")).to_have_js_property("naturalWidth", 40)


@contextmanager
def serve_other_site(directory):
    (directory / "index.html").write_text("<!doctype html><title>Elsewhere</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])  # the same site, and another
def test_other_site_cannot_read_write_or_frame(page, box, tmp_path, name):
    event = box.detection
    script = """async ([box, id]) => {
      const read = (path, options) =>
        fetch(box + path, options).then((r) => r.text()).catch(() => "");
      const load = (tag, src) => new Promise((done) => document.body.append(Object.assign(
        document.createElement(tag),
        {src, onload: () => done("loaded"), onerror: () => done("")})));
      const body = '{"label": "forged"}';
      await load("iframe", box);
      return [
        await read("api/events"), await read("metrics", {mode: "no-cors"}),
        await read(`api/events/${id}/label`, {method: "PUT", body}),
        await read(`api/events/${id}/label`, {method: "POST", mode: "no-cors", body}),
        await load("script", box + "api/status"), await load("img", box + "static/icon.svg"),
      ];
    }"""
    with serve_other_site(tmp_path) as port:
        page.goto(f"http://{name}:{port}/")
        assert page.evaluate(script, [box.url, event["id"]]) == [""] * 6
        assert page.frames[1].locator("#status").count() == 0
    assert "forged" not in send_request(box.port, "/api/events").text


def test_rebound_host_name_returns_403(page, box):
    assert page.goto(f"http://rebound.test:{box.port}/api/status").status == 403


def test_page_prompts_for_token_and_reconnects_after_restart(page, tmp_path):
    with socket.socket() as port_reservation:  # holds the port between the two runs
        port_reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port_reservation.bind(("127.0.0.1", 0))
        settings = (
            f'port = {port_reservation.getsockname()[1]}\ntoken = "{TOKEN}"\n[gas]\nwarm_up_s = 0'
        )
        with run_demo(tmp_path, "gas", settings) as box:
            page.goto(f"http://hill.test:{box.port}/")
            for token, expected_selector in (("wrong", "#wrong-token"), (TOKEN, "#sensors canvas")):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")
                expect(page.locator(expected_selector).first).to_be_visible()
            expect(locate_figure(page, "Formaldehyde").locator("canvas")).to_be_visible()
            expect(page.locator("#alarm")).to_contain_text("Alarm on sensor, formaldehyde")
            box.stop()
            assert TOKEN not in box.log + page.content() + page.url
        expect(page.locator("#disconnected")).to_contain_text("No contact with the box since")
        with run_demo(tmp_path, "gas", settings):
            expect(page.locator("#disconnected")).to_be_hidden()
            expect(page.locator("#sign-in")).to_be_hidden()


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@contextmanager
def run_box(directory, broker, settings):
    config = directory / "box.toml"
    config.write_text(f'box = "hill"\ndata_dir = "data"\n{settings}[web]\nport = 0\n{broker.toml}')
    with BackgroundCommand("edge-run", "--config", config) as box:
        box.port = box.wait_until(lambda: parse_logged_port(box.log))
        box.url, box.config, box.broker = f"http://127.0.0.1:{box.port}/", config, broker
        yield box
        box.stop()


def read_health(box):
    return send_request(box.port, "/api/status").json["health"]


def read_ctl_status(box):
    return json.loads(run_cli("edge-ctl", "status", "--config", box.config, "--json").stdout)


def read_fleet_row(box):
    return json.loads(run_cli("edge-fleet", "status", "--config", box.config).stdout)["boxes"][0]


def wait_for_fault(box, what):
    box.wait_until(lambda: what in [fault["what"] for fault in read_health(box)["active_faults"]])


def save_screenshots(page, box, name):
    """Check the layout at both widths. The images stay in pytest's temporary directory."""
    for viewport in (PHONE_VIEWPORT, DESKTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        for tab, content in (("live", "canvas"), ("health", ".entry")):
            page.goto(f"{box.url}#{tab}")
            expect(page.locator(f"#{tab} {content}").first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
            page.screenshot(path=box.config.with_name(f"{name}-{tab}-{viewport['width']}.png"))


def check_surfaces_agree(page, box, expected_status):
    def select_status(document):
        return [document[key] for key in ("status", "reason", "since")]

    box.wait_until(lambda: read_health(box)["status"] == expected_status)
    with box.broker.subscribe("vedette/hill/health") as received:
        for read_surface in (
            lambda: json.loads(box.wait_until(lambda: received.messages)[-1].payload),
            partial(read_ctl_status, box),
            partial(read_fleet_row, box),
        ):
            # The timeout is below the interval of the periodic health, so this needs a prompt one.
            box.wait_until(
                lambda read=read_surface: select_status(read()) == select_status(read_health(box)),
                timeout_s=45,
            )
    families = text_string_to_metric_families(send_request(box.port, "/metrics").text)
    (family,) = (family for family in families if family.name == "vedette_status")
    assert [sample.labels for sample in family.samples if sample.value] == [
        {"status": expected_status}
    ]
    page.goto(f"{box.url}#health")
    expect(page.locator("#status")).to_have_text(f"Health: {expected_status}")
    entry = page.locator("#health .entry").first
    expect(entry).to_contain_text(expected_status)
    is_ok, banner = expected_status == "ok", page.locator("#status-reason")
    if is_ok:
        expect(banner).to_be_hidden()
    else:
        reason = read_health(box)["reason"]
        expect(banner).to_contain_text(f"{expected_status.capitalize()} since")
        expect(banner).to_contain_text(reason)
        expect(entry).to_contain_text(reason)
    doctor = run_cli("edge-ctl", "doctor", "--config", box.config, "--json", status=int(not is_ok))
    check = next(c for c in json.loads(doctor.stdout)["checks"] if c["name"] == "health")
    assert check["detail"].startswith(f"{expected_status} since")


def test_dead_array_is_down_on_every_surface_until_it_recovers(page, broker, tmp_path):
    with (
        Board(tmp_path / "port", generate_array_rows) as board,
        run_box(tmp_path, broker, f'device = "{board.path}"\n{ARRAY_SETTINGS}') as box,
    ):
        check_surfaces_agree(page, box, "ok")
        save_screenshots(page, box, "ok")
        board.dead_columns = slice(None)
        wait_for_fault(box, "not_monitoring")
        check_surfaces_agree(page, box, "down")
        expect(page.locator("#status")).to_have_class("pill bad")
        expect(page.locator(".card", has_text="Active faults")).to_contain_text("not monitoring")
        save_screenshots(page, box, "dead-array")
        board.dead_columns = []
        expect(page.locator("#status")).to_have_text("Health: ok")
        page.goto(f"{box.url}#events")
        page.get_by_label("Kind").select_option("Gaps and faults")
        expect(page.locator("#list")).to_contain_text("Resolved: not monitoring")
        save_screenshots(page, box, "recovered")


def test_refused_model_is_down_on_every_surface(page, broker, tmp_path):
    with (
        Board(tmp_path / "nose", generate_gas_rows) as nose,
        Board(tmp_path / "mast", generate_array_rows) as mast,
    ):
        # With a single sensor, an interactive box exits instead.
        settings = "".join(
            f'[[sensors]]\nname = "{board.path.name}"\ndevice = "{board.path}"\n{GAS_SETTINGS}'
            for board in (nose, mast)
        )
        with run_box(tmp_path, broker, settings) as box:
            wait_for_fault(box, "model")
            wait_for_fault(box, "not_monitoring")
            check_surfaces_agree(page, box, "down")
            expect(page.locator("#status-reason")).to_contain_text("W1C")
            save_screenshots(page, box, "refused-model")


def test_severe_alarm_is_latched_through_dead_sensors_and_a_restart(page, broker, tmp_path):
    banner = page.locator("#alarm")
    latched_text = re.compile(r"formaldehyde.*last severe, now unknown \(last value 0\.\d+ mg/m3\)")
    with Board(tmp_path / "port", generate_gas_rows) as board:
        settings = f'device = "{board.path}"\n{GAS_SETTINGS}'
        with run_box(tmp_path, broker, settings) as box:
            page.goto(box.url)
            expect(page.locator("#status")).to_have_text("Health: ok")
            board.formaldehyde_mg_m3 = 0.3
            expect(banner).to_contain_text(re.compile(r"formaldehyde.*severe \(0\.\d+ mg/m3\)"))
            save_screenshots(page, box, "severe")
            board.dead_columns = [1, 5, 6, 8]
            expect(banner).to_contain_text(latched_text)
            wait_for_fault(box, "not_monitoring")
            check_surfaces_agree(page, box, "down")
            save_screenshots(page, box, "dead-gas-sensors")
        for stopped in (read_ctl_status(box), read_fleet_row(box)):
            assert stopped["status"] == "down"
            rules = stopped.get("rules") or stopped["sensors"]["sensor"]["rules"]
            rule = rules["formaldehyde_mg_m3"]
            assert (rule["state"], rule["latched"], rule["level"]) == ("no_data", True, "severe")
        with run_box(tmp_path, broker, settings) as box:
            page.goto(box.url)
            expect(banner).to_contain_text(latched_text)
            expect(page.locator("#alarm-badge")).to_be_visible()
            expect(page.locator("#status")).not_to_have_class("pill good")
            save_screenshots(page, box, "restarted")
            board.dead_columns, board.formaldehyde_mg_m3 = [], 0.0
            expect(banner).to_be_hidden()
            expect(page.locator("#status")).to_have_text("Health: ok")
