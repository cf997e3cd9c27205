import pytest

from tests.proof.stage import Stage


@pytest.fixture
def stage(tmp_path, empty_database_url):
    with Stage(tmp_path, empty_database_url) as stage:
        yield stage
