import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from executor.web import keys
from executor.web.console import sign_in_link
from tests.support.pausing import hold

PAGES = ["/", "/calls", "/overview", "/policy", "/tools", "/pauses"]


@pytest.fixture
def browser(chromium, desk):
    chromium.get(sign_in_link(desk.app, desk.url, principal="on-call"))
    chromium.get_log("browser")
    yield chromium
    chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    chromium.get("about:blank")


def find(within, selector):
    return within.find_element(By.CSS_SELECTOR, selector)


def test_one_call_is_approved_and_another_resolved_and_the_far_side_agrees(bank, browser, start_worker):
    refund, transfer = bank.refund("A-1", 900), bank.call("transfer", {"account": "B-2"})
    start_worker(bank.app)
    assert bank.effects == ["transfer B-2"]

    browser.refresh()
    find(browser, f"#{refund} [name=reason]").send_keys("The parcel was lost")
    find(browser, f"#{refund} [value=approve]").click()
    find(browser, f"[role=status] [href$={refund}]")
    bank.wait_for(refund, "succeeded")

    find(browser, f"#{transfer} [name=reason]").send_keys("It is on the statement")
    find(browser, f"#{transfer} summary").click()
    find(browser, f"#{transfer} [name=result]").send_keys('{"receipt": "R-7"}')
    find(browser, f"#{transfer} [value=succeeded]").click()
    assert "Nothing is waiting for you" in find(browser, ".empty").text

    assert bank.effects == ["transfer B-2", "refund A-1 900"]
    assert bank.app.outcome(transfer).result == {"receipt": "R-7"}
    find(browser, f"[role=status] [href$={transfer}]").click()
    assert "Resolved as succeeded by on-call" in find(browser, ".timeline").text
    assert "It is on the statement" in find(browser, ".timeline").text


def test_by_keyboard_enter_in_the_reason_approves_nothing(bank, browser):
    refund = bank.refund()
    browser.refresh()
    find(browser, "[name=reason]").send_keys("Looks like fraud", Keys.ENTER, Keys.TAB, Keys.TAB, Keys.ENTER)
    assert "Denied" in find(browser, "[role=status]").text
    assert bank.status(refund) == "denied"


def test_an_operator_follows_the_banner_through_a_hold(bank, browser, start_worker):
    hold(bank.app)
    ran, new = bank.refund("A-1", 50), bank.refund("A-2", 60)
    start_worker(bank.app)
    browser.refresh()
    find(browser, "#hold a[href^='/calls']").click()
    find(browser, f"[href$={ran}]").click()
    find(browser, ".decision [name=reason]").send_keys("It is on the statement")
    find(browser, "[value=succeeded]").click()
    find(browser, "h1 .succeeded")

    find(browser, "#hold a[href='/pauses']").click()
    assert "1 pending side effect will start" in find(browser, ".tick").text
    find(browser, ".tick").click()
    find(browser, ".decision [name=reason]").send_keys("All checked")
    find(browser, "[name=resume]").click()
    assert "Nothing is paused" in find(browser, ".empty").text
    bank.wait_for(new, "succeeded")
    assert bank.effects == ["refund A-2 60"]


def test_a_key_signs_in_and_out(desk, browser):
    find(browser, ".account button").click()
    secret = keys.create(desk.app, principal="auditor", role="viewer", actor="test")[1]
    find(browser, "[name=key]").send_keys(secret, Keys.ENTER)
    assert "auditor viewer" in find(browser, ".account").text


def test_markup_from_a_model_is_read_as_text(bank, browser):
    note = "</span><img src=x onerror=alert(1)>\u202egpj.exe"
    bank.refund(note=note)
    browser.refresh()
    assert "</span><img src=x onerror=alert(1)>U+202Egpj.exe" in find(browser, ".data").text
    assert browser.execute_script("return document.querySelectorAll('main img').length") == 0


@pytest.mark.parametrize("width", [340, 760, 1280])
def test_every_page_fits_the_screen_and_its_own_security_policy(bank, desk, browser, width):
    bank.call("echo", {"text": "hello"})
    long = bank.refund(note="w" * 600 + " " * 600, request_id="r" * 200, labels={"ticket": "t" * 200})
    bank.call("t" * 300, {})
    hold(bank.app)
    bank.app.pause("p" * 300, reason="w" * 600)
    screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    overflowing = """return [document.documentElement, ...document.querySelectorAll('.card, .data, .data dd')]
        .filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.className || one.tagName)"""
    for path in [*PAGES, f"/calls/{long}"]:
        browser.get(desk.url + path)
        assert browser.execute_script(overflowing) == [], path
    assert browser.get_log("browser") == []
