import pytest

from vedette_edge.config import load_config
from vedette_edge.redaction import redact_config
from vedette_hw.errors import InputError


def load_config_text(tmp_path, text):
    (tmp_path / "box.toml").write_text(text)
    return load_config(tmp_path / "box.toml", {})


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('mqtt = {host = "mqtt://me:hunter2@h"}', "bare name"),
        ('mqtt = {host = "h:1883"}', "port"),
        ('mqtt = {host = "h", password = "hunter2"}', "username"),
        ('mqtt = {host = "h", pasword = "hunter2"}', "'password'"),
        ('mqtt = {host = "h", topic = "a/#"}', "topic"),
        ('mqtt = {host = "h", tls = false, ca_file = "ca"}', "tls = true"),
        ('webhooks = [{url = "file:///hunter2"}]', "https://"),
        ('webhooks = [{url = "https://h:hunter2/"}]', "https://"),
        ('webhooks = [{url = "https://h/hunter2 x"}]', "no spaces"),
        ('webhooks = [{url = "https://h", headers = {A = "hunter2\\r\\nB: c"}}]', "one line"),
        ('webhooks = [{url = "https://h", kinds = ["alarms"]}]', "'alarms': write 'alarm'"),
        ('webhooks = [{url = "https://h", kinds = ["gap, fault"]}]', "use detection, reading"),
    ],
)
def test_invalid_setting_error_omits_secret(tmp_path, text, remedy):
    with pytest.raises(InputError, match=remedy) as raised:
        load_config_text(tmp_path, text)
    assert "hunter2" not in str(raised.value)


def test_webhook_kinds_ignore_case_and_allow_plugin_kinds(tmp_path):
    text = 'webhooks = [{url = "https://h", kinds = ["ALARM", "flood"]}]'
    assert load_config_text(tmp_path, text).webhooks[0].kinds == ("alarm", "flood")


@pytest.mark.parametrize(
    ("keys", "port", "tls"),
    [
        ("", 1883, False),
        ("tls = true", 8883, True),
        ("port = 8883", 8883, True),
        ('ca_file = "c"', 8883, True),
    ],
)
def test_tls_and_port_defaults_are_consistent(tmp_path, keys, port, tls):
    settings = load_config_text(tmp_path, f'[mqtt]\nhost = "::1"\n{keys}').mqtt
    assert (settings.address, settings.uses_tls) == (("::1", port), tls)


def test_redacted_config_contains_no_secret(tmp_path):
    text = """
        device = "socket://me:hun@ter1@sensor.lan:1?key=hunter2"
        alarm_command = ["notify", "--key", "hunter3"]
        fault_command = ["relay", "--key", "hunter3"]
        mqtt = {host = "broker.lan", username = "hunter4", password = "hunter5"}
        webhooks = [{url = "https://h/hunter6", headers = {X-Key = "hunter7"}}]
    """
    redacted = str(redact_config(load_config_text(tmp_path, text)))
    assert "hun" not in redacted
    assert "ter1" not in redacted
    assert all(word in redacted for word in ("sensor.lan", "broker.lan", "notify"))
