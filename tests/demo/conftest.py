import pytest


@pytest.fixture(scope="session")
def executor_server_url(postgres_url):
    return postgres_url
