import pytest

from executor import Client
from tests.web.service import Shop, serving


@pytest.fixture
def shop(app, start_worker):
    """Tools, and a worker that runs them."""
    shop = Shop(app)
    start_worker(app)
    yield shop
    shop.release.set()


@pytest.fixture
def service(make_app):
    """A server that has no tool code."""
    with serving(make_app(Client)) as service:
        yield service
