import os
import shutil

import pytest
from selenium import webdriver

from executor import Client
from tests.web.console.desk import Bank, Desk
from tests.web.service import serving

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture
def bank(make_app, tmp_path):
    return Bank(make_app(), tmp_path / "far-side.txt")


@pytest.fixture
def desk(make_app):
    """The console of a server that has no tool code."""
    app = make_app(Client)
    with serving(app) as service, Desk(app, service.url) as desk:
        yield desk


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium or chromedriver is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in [*FLAGS.split(), "disable-sync", *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(10)
        yield browser
