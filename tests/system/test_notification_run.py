"""Each application's demo sends its alarm, with a picture, from the installed command."""

import base64
import io
import json

import PIL.Image
import pytest

from notification_servers import HOST, run_http_server
from support import BackgroundCommand

ALARM_TABLES = {
    "gas": "",
    "infrasound": "[[infrasound.alarms]]\nmin_peak_pa = 1",
    "radar": "[radar]\nalarm_area_km2 = 1",
    "thz": "[thz]\nwatch = ['lactose']",
}


@pytest.mark.slow
@pytest.mark.compiled
@pytest.mark.parametrize("application", ALARM_TABLES)
def test_demo_alarm_is_notified_with_picture(tmp_path, monkeypatch, application):
    monkeypatch.setenv("no_proxy", HOST)
    with run_http_server() as server:
        (config := tmp_path / "box.toml").write_text(
            f"box = 'ridge'\n[web]\nenabled = false\n{ALARM_TABLES[application]}\n"
            f"[[notifications]]\nurl = 'json://{server.address}'\nkinds = ['alarm']"
        )
        with BackgroundCommand("edge-run", "--demo", application, "--config", config) as demo:
            message = json.loads(demo.wait_until(lambda: server.accepted, 300)[0].body)
            demo.stop()
    assert message["title"].startswith("Alarm at ridge")
    assert message["message"].startswith(demo.get_events("alarm")[0]["reason"])
    (attachment,) = message["attachments"]
    png = base64.b64decode(attachment["base64"])
    (tmp_path / "picture.png").write_bytes(png)
    (tmp_path / "message.txt").write_text(f"{message['title']}\n{message['message']}\n")
    assert PIL.Image.open(io.BytesIO(png)).convert("L").entropy() > 0.3
