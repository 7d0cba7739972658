"""Turn a notification URL into an Apprise service. Import it only if one is configured."""

import logging

from apprise import Apprise, AppriseAsset, NotifyBase

# Apprise's log messages quote URLs and topics, which are secrets.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())


def load_notification_service(url: str) -> NotifyBase:
    """Parse `url`, without connecting. Raise `ValueError` if Apprise does not accept it."""
    asset = AppriseAsset(
        app_id="Vedette",
        app_desc="Vedette",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,  # a redirect would carry the credentials to another server
        # With either of these, Apprise sends on a thread pool that delays the interpreter's exit.
        async_mode=False,
        service_timeout=0,
    )
    if (service := Apprise.instantiate(url, asset)) is None:
        raise ValueError(
            "url must be a complete Apprise URL, such as ntfys://HOST/TOPIC, "
            "tgram://BOT_TOKEN/CHAT_ID or mailtos://USER:PASSWORD@DOMAIN"
        )
    return service
