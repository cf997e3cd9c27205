"""What docs/production.md says of a proxy that ends TLS. The requests are those that such a proxy sends on."""

import httpx2
import pytest

from executor import Client
from tests.web.service import serving

OTHER_HOST = "127.0.0.2"


@pytest.mark.parametrize(
    ("proxy", "allowed", "believed"),
    [("127.0.0.1", None, True), (OTHER_HOST, None, False), (OTHER_HOST, OTHER_HOST, True)],
)
def test_only_a_known_proxy_is_believed_about_https(make_app, monkeypatch, proxy, allowed, believed):
    monkeypatch.delenv("FORWARDED_ALLOW_IPS", raising=False)
    if allowed:
        monkeypatch.setenv("FORWARDED_ALLOW_IPS", allowed)
    headers = {"host": "console.example", "x-forwarded-proto": "https"}
    with (
        serving(make_app(Client)) as service,
        httpx2.Client(
            base_url=service.url, headers=headers, transport=httpx2.HTTPTransport(local_address=proxy)
        ) as http,
    ):
        assert http.get("/").headers["location"] == "/sign-in"
        page = http.get("/sign-in")
    cookie = page.headers["set-cookie"]
    assert cookie.startswith("executor_session=") and ("Secure" in cookie.split("; ")) == believed
    assert "http://" not in page.text.replace("http://www.w3.org", "")
