import pytest

from executor import Client
from executor.web import keys
from executor.web.console import sessions, sign_in_link
from tests.web.console.desk import text
from tests.web.service import serving


def cookie(person):
    return {"cookie": "; ".join(f"{name}={value}" for name, value in person.cookies.items())}


def test_a_stranger_sees_and_decides_nothing(bank, desk):
    refund, stranger = bank.refund(), desk.stranger()
    for path in ("/", "/calls", f"/calls/{refund}", "/overview", "/policy", "/tools"):
        assert stranger.get(path).url.path == "/sign-in"
    assert stranger.decide(refund, "approve").url.path == "/sign-in"
    assert stranger.send_form("/policy", principal="bot", tool="refund").url.path == "/sign-in"
    assert bank.status(refund) == "awaiting_approval"


def test_a_wrong_key_is_refused_and_not_echoed(desk):
    stranger = desk.stranger()
    page = stranger.send_form("/sign-in", key="exk_" + "0" * 64)
    assert page.status_code == 403 and "not valid" in page.text and "0" * 64 not in page.text
    assert not stranger.signed_in


def test_the_cookie_is_new_guarded_and_not_the_key(desk):
    secret, person = desk.person().secret, desk.stranger()
    person.get("/sign-in")
    before = cookie(person)
    person.headers["origin"] = "https://console.example"
    header = person.send_form("/sign-in", key=f" {secret}\n").history[0].headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(header.split("; "))
    assert secret not in header and cookie(person) != before


@pytest.mark.parametrize(
    ("asked", "reached"),
    [("/calls?q=a", "/calls?q=a"), *((path, "/") for path in ("//a.test", "/\\a.test", "/\t/a.test", "http://a.test"))],
)
def test_signing_in_leads_on_only_to_our_own_pages(desk, asked, reached):
    reply = desk.person().get("/sign-in", params={"next": asked}, follow_redirects=False)
    assert reply.headers["location"] == reached


def test_signing_out_ends_a_copy_of_the_cookie_too(desk):
    person = desk.person()
    copy = desk.stranger()
    copy.headers.update(cookie(person))
    assert copy.signed_in
    person.send_form("/sign-out")
    assert not person.signed_in and not copy.signed_in


def test_revoking_a_key_ends_its_session(desk):
    person = desk.person()
    keys.revoke(desk.app, person.key.id, actor="test")
    assert not person.signed_in


def test_a_session_expires(desk):
    person = desk.person()
    desk.app.engine.database.run("UPDATE executor.sessions SET expires_at = expires_at - interval '12 hours'")
    assert not person.signed_in


def test_another_server_behind_the_same_name_honours_the_session(desk, make_app):
    person = desk.person()
    with serving(make_app(Client)) as other:
        headers = cookie(person) | {"host": desk.url.removeprefix("http://")}
        assert other.client(None).get("/", headers=headers).status_code == 200


def test_a_link_signs_one_operator_in_and_makes_no_key(bank, desk):
    link, first, second = sign_in_link(desk.app, desk.url, principal="dev"), desk.stranger(), desk.stranger()
    assert first.get(link).url.path == "/"
    assert "has been used" in text(second.get(link)) and not second.signed_in
    assert first.get(link).url.path == "/"
    first.decide(refund := bank.refund(), "deny")
    assert bank.app.audit(refund)[-1].actor == "dev"
    assert keys.listing(desk.app) == []


def test_a_link_expires(desk, monkeypatch):
    monkeypatch.setattr(sessions, "LINK_SECONDS", -1)
    assert desk.stranger().get(sign_in_link(desk.app, desk.url, principal="dev")).status_code == 403


def test_a_form_from_elsewhere_does_nothing(bank, desk):
    refund, person, other = bank.refund(), desk.person(), desk.person()
    others_token = other.get("/").text.split('name="csrf" value="')[1][:64]
    for token in ("", "é", others_token):
        assert person.decide(refund, "approve", csrf=token).status_code == 403
    assert desk.stranger().post("/sign-in", data={"key": person.secret}).status_code == 403
    for site in ("cross-site", "same-site"):
        person.headers["sec-fetch-site"] = site
        assert person.decide(refund, "approve").status_code == 403
    assert bank.status(refund) == "awaiting_approval"


def test_pages_are_locked_down_and_left_out_of_the_api_document(desk):
    person = desk.person()
    for page in (person.get("/"), person.get("/calls/nothing"), desk.stranger().get("/")):
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert page.headers["cache-control"] == "no-store"
    assert not {"/", "/calls", "/sign-in"} & person.get("/openapi.json").json()["paths"].keys()
