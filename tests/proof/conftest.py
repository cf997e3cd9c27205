from contextlib import closing

import pytest

from tests.proof.proxy import LossyProxy
from tests.proof.stage import Stage


@pytest.fixture
def stage(tmp_path, empty_database_url):
    with Stage(tmp_path, empty_database_url) as stage:
        yield stage


@pytest.fixture
def proxy(empty_database_url):
    with closing(LossyProxy(empty_database_url)) as proxy:
        yield proxy
